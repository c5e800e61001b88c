"""The files of a run, and atomic changes to them. Nothing here learns or scores."""
