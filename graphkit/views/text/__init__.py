"""Costs as tables and notes for people: in a terminal, as Markdown or in a notebook."""
