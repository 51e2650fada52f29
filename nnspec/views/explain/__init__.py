"""The worked sums."""
