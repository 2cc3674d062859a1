"""An artifact as C sources for TensorFlow Lite Micro."""
