"""The tree of loops printed as JavaScript."""
