"""Recovers the hierarchy of modules that an ONNX file was exported from."""
