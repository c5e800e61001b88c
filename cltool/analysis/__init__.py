"""What can be measured on a stream or a run."""
