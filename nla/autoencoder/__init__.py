"""The natural language autoencoder: its two halves, their training, and their evaluation."""
