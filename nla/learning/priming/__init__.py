"""Priming: what learning one sample does to its keyword in unrelated contexts."""
