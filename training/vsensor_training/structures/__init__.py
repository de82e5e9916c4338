"""Simulated structures. Inside, all quantities are SI; each recording states its own units."""
