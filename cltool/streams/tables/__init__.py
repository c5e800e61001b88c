"""Users' tables: CSV, TSV, Parquet and xlsx. docs/own-data.md says how they are read."""
