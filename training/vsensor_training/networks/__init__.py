"""Fitting a network with TensorFlow, and exporting it. Nothing else imports TensorFlow."""
