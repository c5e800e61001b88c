"""A run: its versions and their store, and learning, scoring and erasing its domains."""
