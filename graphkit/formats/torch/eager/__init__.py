"""Reads a live or TorchScript module by running it once and recording its aten calls."""
