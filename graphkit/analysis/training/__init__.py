"""The cost of a training step, as more metrics of the forward pass."""
