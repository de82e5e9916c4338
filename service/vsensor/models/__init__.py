"""A trained model: its card, its bundle on disk, and its ONNX Runtime sessions."""
