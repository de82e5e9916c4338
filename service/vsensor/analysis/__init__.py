"""What is computed from stored rows for people to look at."""
