"""The Parquet archive under --data: its files, moving rows there, and reading them back."""
