"""Redis: what a stream stores, how it is committed and read, and the embedded server."""
