"""Users' images, in a folder or an archive. docs/reading-files.md says how they are read."""
