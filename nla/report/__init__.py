"""The report: its data, and the page drawn from them."""
