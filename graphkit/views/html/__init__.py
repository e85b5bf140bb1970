"""Costs as one interactive HTML page."""
