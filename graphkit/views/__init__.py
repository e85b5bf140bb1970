"""Ways to show Costs. Each is a function of them."""
