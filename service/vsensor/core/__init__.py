"""Arrays in, arrays out: no socket, store, file or clock. Time is the axis before the channels."""
