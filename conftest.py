import os

# Collecting doctests imports grxdata.keras, and Keras would look for TensorFlow.
os.environ.setdefault("KERAS_BACKEND", "jax")
