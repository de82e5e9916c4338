"""One stream's samples in, labelled results out, with no I/O. `step` is the way in."""
