"""Neural networks as readable files that give the same bits on every machine."""

__version__ = "1.0.0"
