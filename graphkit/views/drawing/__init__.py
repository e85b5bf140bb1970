"""Costs as a heat map of the graph, laid out by Graphviz."""
