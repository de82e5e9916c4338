"""Redis: how a stream is committed and read, and the embedded server."""
