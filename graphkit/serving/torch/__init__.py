"""The passes of a transformers model, recorded on the meta device."""
