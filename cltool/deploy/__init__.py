"""Putting a run's last model to work."""
