"""The run folder: its settings, checkpoints, results and kept samples."""
