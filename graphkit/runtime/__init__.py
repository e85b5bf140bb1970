"""Running models in ONNX Runtime, which is imported on use."""
