"""Operator packs, one for each vendor. They use only what a user's operator file can use."""
