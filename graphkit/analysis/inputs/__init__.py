"""What the user says about a model's inputs, and how that applies to a graph."""
