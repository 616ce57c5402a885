"""People as vectors, and those as virtual tokens for a frozen model."""
