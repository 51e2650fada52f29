"""Programs as source code. `lowering` turns steps into a `tree` of loops, and each language has a printer."""
