# graphkit run passes.yaml model.onnx
# `graphkit passes` lists every pass with its options.
passes:
  - infer_shapes                        # give every tensor its type and shape
  - fold_constants: {max_bytes: 1MiB}   # compute ahead what no input affects
  - decompose                           # replace custom operators with standard ones
  - annotate_costs                      # write MACs, FLOPs and parameters into the metadata

# The extension picks the format. {stem} is the model's name.
outputs:
  - "{stem}.costs.onnx"
  - "{stem}.costs.dot"
  - "{stem}.costs.json"

# Optional. The command line's options override these.
# shapes: {image: 1x3x224x224}
# dims: {batch: 8}
# values: {use_cache_branch: true}
# ops: [my_ops.yaml]
