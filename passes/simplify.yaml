# Make a model's graph smaller without changing its results.
passes:
  - simplify
outputs:
  - "{stem}.simplified.onnx"
