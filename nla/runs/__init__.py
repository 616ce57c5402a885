"""Run folders, their files and metrics, and the machine's limits."""
