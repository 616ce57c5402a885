"""The published recipe, in which both halves are copies of the target, and the format of its released checkpoints."""
