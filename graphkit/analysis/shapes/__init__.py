"""Shape inference: the type, the shape and, where it is small, the elements of every tensor."""
