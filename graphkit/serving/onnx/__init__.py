"""The passes of an ONNX decoder."""
