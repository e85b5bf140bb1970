"""The arguments that a PyTorch model is called with."""
