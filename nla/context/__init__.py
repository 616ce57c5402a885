"""Knowledge by context: where a model's own ends, and what to put in a prompt within a token budget."""
