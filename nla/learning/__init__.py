"""Trainer set-up, budgets and checkpoints."""
