"""Real-time virtual sensors for structural health monitoring."""
