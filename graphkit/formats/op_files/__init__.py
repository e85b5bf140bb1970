"""Users' operator files."""
