"""Scoring a model with each channel failed in turn, and the report of that."""
