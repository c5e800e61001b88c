"""One module per method, and the parts that they share."""
