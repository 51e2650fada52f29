"""The tree of loops printed as C99."""
