"""The built-in streams, generated or made from a public data set."""
