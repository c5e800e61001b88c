"""Networks made of an encoder and a linear head."""
