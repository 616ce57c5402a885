"""Capturing activations, and the store that holds them."""
