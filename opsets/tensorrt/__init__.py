"""TensorRT's own plugins. Each exporter picks a domain of its own for them, so any domain matches."""
