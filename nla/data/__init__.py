"""Users' tables and texts, and the lists that come with the package."""
