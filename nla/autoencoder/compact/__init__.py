"""The default recipe: a small verbalizer that fills a fixed sentence, and a closed-form reconstructor."""
