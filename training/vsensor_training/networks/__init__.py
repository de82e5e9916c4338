"""The papers' two networks. This is the only package that imports TensorFlow."""

import os

# Both are read at the import. TensorFlow's notices about the CPU are of no use to someone training a model.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ["KERAS_BACKEND"] = "tensorflow"
