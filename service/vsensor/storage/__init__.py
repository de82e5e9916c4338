"""Where a stream is kept: its recent rows in Redis, and all of them in the Parquet archive."""
