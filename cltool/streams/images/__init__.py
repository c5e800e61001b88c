"""Users' images, in a folder or an archive. docs/own-data.md says how they are read."""
