"""Costs in the formats that programs read."""
