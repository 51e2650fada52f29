from typing import Literal

from nnspec.layers.layer import Context, Layer
from nnspec.memory import View


class Activation(Layer):
    """Its activation alone."""

    type: Literal["activation"] = "activation"

    def lower(self, context: Context, inputs: list[View]) -> View:
        return inputs[0]
