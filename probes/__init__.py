"""Arrays and strings in, numbers with intervals out. Nothing here loads a model."""
