"""Streams from users' own tables and images."""
