"""Loading, tokenising, hooking, scoring and sampling causal language models."""
