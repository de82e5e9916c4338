"""The two papers' studies, run on the product's own simulators, training and engine. docs/papers.md has the results."""
