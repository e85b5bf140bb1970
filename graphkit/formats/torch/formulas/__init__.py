"""Formulas from a live model.

The model runs once on ordinary tensors of some sizes. It sees them through wrappers whose sizes are torch's symbolic
integers, so every size that it computes has a formula, and every size that it branches on leaves a condition.
"""
