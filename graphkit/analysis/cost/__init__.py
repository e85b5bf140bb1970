"""Costing: from an inferred graph to Costs, and the arithmetic on Costs."""
