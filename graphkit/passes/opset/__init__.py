"""Converts nodes from one opset of the standard domain to another."""
