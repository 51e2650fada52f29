"""A small, exact trainer: the same spec and data give the same bytes on every engine and thread count."""

from nnspec.training.trainer import Epoch, train

__all__ = ["Epoch", "train"]
