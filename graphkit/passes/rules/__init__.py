"""The rules of `simplify`."""
