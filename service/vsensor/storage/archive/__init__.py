"""The files of the Parquet archive under --data."""
