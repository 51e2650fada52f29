"""nnspec against its peers, side by side. `python -m benchmarks` runs every part, or those that it names."""
