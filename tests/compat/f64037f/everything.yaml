passes:
  - infer_shapes
  - python: {function: mine.py:drop_identities}
  - Fold-Constants: {max_bytes: 1MiB, max_tensor_bytes: 64KiB, skip: [Resize], freeze_initializers: true}
  - decompose: {ops: [GatedMix, FastRelu], keep: [Attention]}
  - rewrite: {rules: mine.py:rules}
  - surgeon: {function: mine.py:dropout_to_identity}
  - simplify: {skip: [slices_to_split, Resize], max_bytes: 4096, max_tensor_bytes: 1MB, freeze_initializers: false}
  - convert_opset: 19
  - extract: {inputs: [x, bias], outputs: [y]}
  - verify: {rtol: 1e-4, atol: 1e-5}
  - annotate_costs: {activation_costs: {LeakyRelu: 3}}
outputs:
  - "{stem}.out.onnx"
  - "{stem}.out.json"
shapes: {x: 2x4}
dims: {m: 1}
values: {gain: 2.0}
ops: [ops.yaml, ops.py]
