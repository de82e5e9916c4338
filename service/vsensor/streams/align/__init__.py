"""Time alignment: which rows of a stream a frame belongs to, whatever its gateway's clock does."""
