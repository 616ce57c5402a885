recipe: compact
