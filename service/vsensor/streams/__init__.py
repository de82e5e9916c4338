"""The one use case: frame -> engine -> store -> result. Nothing here knows a transport."""
