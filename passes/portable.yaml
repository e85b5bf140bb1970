# Rewrite a model to standard operators only, simplify it, and check in ONNX Runtime that its results are kept.
passes:
  - decompose: {warn: true}
  - simplify
  - verify
outputs:
  - "{stem}.portable.onnx"
