"""The arithmetic that fixes every bit: formulas, the functions written in them, and seeded values."""
