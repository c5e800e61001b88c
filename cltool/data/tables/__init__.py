"""Users' tables: CSV, TSV, Parquet and xlsx. docs/reading-files.md says how they are read."""
