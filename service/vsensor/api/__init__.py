"""Thin REST and WebSocket routes: they decode, delegate to `streams`, and encode."""
