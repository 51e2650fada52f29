"""What a spec may say. Whether its parts fit together is for the compiler to find."""

from nnspec.spec.model_spec import FORMAT_VERSION, ModelSpec

__all__ = ["FORMAT_VERSION", "ModelSpec"]
