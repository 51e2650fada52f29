"""How PyTorch's operators become layers. Importing these fills the tables of `site`."""

from nnspec.importers.torch.operators import cellwise, layers, reductions, sequences, spatial

__all__ = ["cellwise", "layers", "reductions", "sequences", "spatial"]
