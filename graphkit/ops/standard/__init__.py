"""The operators of the ONNX standard, one file a family. Every file here is loaded."""
