"""Fitting bundles and simulating structures. Only `networks` needs the `train` extra."""
