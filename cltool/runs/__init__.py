"""Stored runs at work: a state's way to a version and back, and training, updating and erasing."""
