"""Which outputs choose a class, and the ring round the one that wins."""

from collections.abc import Iterator

import numpy as np

from nnspec.checks.classes import chooses_class, final_activation, winners
from nnspec.compiler.losses import FINAL_ACTIVATIONS
from nnspec.ir.names import Output
from nnspec.network import BaseNetwork
from nnspec.views.draw import svg
from nnspec.views.draw.columns import Column, Scale
from nnspec.views.explain.example import Example
from nnspec.views.explain.timeline import Timeline

_SCORES = ("identity", "sigmoid", "softmax", "log_softmax", None)


def has_winner(network: BaseNetwork, output: Output) -> bool:
    """Whether to show a class unasked. Not for steps, a regression's values, or several answers of yes or no."""
    view, activation = network.names.views[output.name], final_activation(network, output)
    is_regression = activation == "identity" and output.loss not in (None, *FINAL_ACTIVATIONS)
    return (
        chooses_class(network, output)
        and activation in _SCORES
        and not (is_regression or output.has_steps)
        and (output.loss != "binary_cross_entropy" or view.size == 1)
        and Timeline(network).step_axis(view) is None
    )


def racing(network: BaseNetwork, column: Column) -> list[Output]:
    """The outputs whose largest value gets a ring in this column: one in all, or one at each step."""
    return [
        output
        for output in column.outputs
        if output.source == column.trace_name
        and output.shape[-1] > 1
        and (has_winner(network, output) or (output.has_steps and names_classes(network, output)))
    ]


def names_classes(network: BaseNetwork, output: Output) -> bool:
    return bool(output.tokens) or final_activation(network, output) in ("softmax", "log_softmax")


def rings(column: Column, example: Example, scale: Scale) -> Iterator[str]:
    for output in racing(example.network, column)[:1]:
        chosen = winners(example.values[output.name][None], output).ravel()
        cells = (chosen + np.arange(len(chosen)) * output.shape[-1]).tolist()
        if column.circles:
            yield ring(column.x, column.circle_y(cells[0], scale), scale.radius + 3)
        for buffer, cell, (x, y, width, height) in column.boxes():
            if column.view and buffer is column.view.buffer and cell in cells:
                box: svg.Attributes = {"x": x, "y": y, "width": width, "height": height, "fill": "none"}
                yield svg.element("rect", **box, stroke="#fff", stroke_width=5)
                yield svg.element("rect", **box, stroke=svg.GREEN, stroke_width=3)


def ring(x: float, y: float, radius: float) -> str:
    shape: svg.Attributes = {"cx": x, "cy": y, "rx": radius, "ry": radius}
    return svg.element("ellipse", **shape, fill="none", stroke=svg.GREEN, stroke_width=3.5)
