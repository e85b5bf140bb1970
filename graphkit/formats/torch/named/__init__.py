"""Models that are given by name: `package.module:name`, `file.py:name`, a transformers config, or `hf:Org/name`."""
