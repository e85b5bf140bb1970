# Count a model's costs, and write them into a copy of it that has standard operators only.
passes:
  - infer_shapes
  - fold_constants
  - decompose
  - annotate_costs
