"""The stream format, and one module per source of data."""
