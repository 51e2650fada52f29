"""How PyTorch's operators become layers. Importing these fills the tables of `site`."""

from nnspec.importers.torch.operators import activations, cellwise, layers, reductions, sequences, spatial

__all__ = ["activations", "cellwise", "layers", "reductions", "sequences", "spatial"]
