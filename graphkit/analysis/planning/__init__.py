"""Memory planning: the buffers that a graph needs, their places in one arena, and the node order that needs least."""
