"""Compares the results of two models in ONNX Runtime."""
