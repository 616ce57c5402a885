"""The default recipe: a small verbalizer that chooses the words of a fixed sentence, and a closed-form reconstructor."""
