"""A run's settings, and the presets that give them values. Nothing here imports torch."""
