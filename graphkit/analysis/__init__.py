"""Shape inference and costing. The result is Costs, which is plain data."""
