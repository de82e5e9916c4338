"""TensorFlow and Keras, quiet and repeatable."""

import os
import tempfile

__all__ = ["keras", "tensorflow"]

# All are read when TensorFlow is imported. On networks this small one thread is faster than two, and it makes a
# bundle independent of the number of cores.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.update(KERAS_BACKEND="tensorflow", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")

# Its C++ writes notices about the CPU to standard error before it reads the log level.
_stderr = os.dup(2)
with tempfile.TemporaryFile() as _sink:
    os.dup2(_sink.fileno(), 2)
    try:
        import keras
        import tensorflow
    finally:
        os.dup2(_stderr, 2)
        os.close(_stderr)

tensorflow.get_logger().setLevel("ERROR")  # It takes one trace for each target to be a mistake.
tensorflow.config.experimental.enable_op_determinism()
