"""From a bundle on disk to a running engine."""
