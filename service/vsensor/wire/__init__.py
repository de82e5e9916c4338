"""Frames and replies as bytes, in the two forms of docs/wire.md. Both the service and its client use them."""
