"""Ways to look at a network: its summary, its worked sums and its picture."""
