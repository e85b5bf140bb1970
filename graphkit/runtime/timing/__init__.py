"""Times a model in ONNX Runtime, with its optimizations on, and puts the time on the nodes of the model."""
