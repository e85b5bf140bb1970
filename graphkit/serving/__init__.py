"""What it takes to serve a language model, derived from recorded passes of its own code or graph."""
