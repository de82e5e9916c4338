"""Finding failed sensors. docs/faults.md explains the methods."""
