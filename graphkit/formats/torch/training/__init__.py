"""Records one training step: the forward pass as a graph, and what autograd keeps and does for each of its nodes."""
