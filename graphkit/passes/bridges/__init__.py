"""Lends a graph to onnxscript or onnx-graphsurgeon, and takes the edited model back."""
