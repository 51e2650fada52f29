"""Finding, among the names that exporters make up, the one that the model's author gave a layer."""

import re
from itertools import pairwise

from nnspec.ir.names import OUT, PRE, Spelling

_PARAMETER = re.compile(r"(.*[^\W\d].*)\.(weights?|bias|gamma|beta)")
_KERAS_VARIABLE = re.compile(r"(?:.*/)?([^/]+)/(kernel|depthwise_kernel|gamma):0")
_INNER_SCOPES = ("Tensordot", "batchnorm", "Conv1D", "separable_conv2d")
_MADE_UP = re.compile(r"node_.*|[A-Z][A-Za-z]*\d*|.*_output\w*\d*|[\W\d_]*")


def traced(tensor: str) -> Spelling | None:
    """A trace name such as `hidden.out`, which is how an export names its tensors."""
    name = Spelling.of(tensor)
    is_value = name.part in (PRE, OUT) and not name.is_gradient
    return name if is_value and re.fullmatch("[^/:]+", name.owner) else None


def from_parameter(name: str) -> str | None:
    """`fc1` for PyTorch's `fc1.weight`."""
    return match[1] if (match := _PARAMETER.fullmatch(name[-200:])) else None


def from_scope(name: str) -> str | None:
    """The name of the module or layer that a node stands in."""
    return from_node(name, "", "") if "/" in name else None


def from_node(name: str, operator: str, parameter: str) -> str | None:
    """The name of a layer with weights, from that of its node and that of its first parameter."""
    name = name[-200:]
    if found := from_parameter(parameter):
        return found
    scopes = name.split("/")[:-1]
    if name.startswith("/"):  # PyTorch: /layer1/layer1.0/conv1/Conv
        path = "_".join(a for a, inner in pairwise([*scopes[1:], ""]) if not inner.startswith(f"{a}."))
        return path if re.search(r"[^\W\d_]", path) else None
    if scopes:  # TensorFlow: StatefulPartitionedCall/sequential/dense_1/Tensordot/MatMul
        return scopes[-2] if len(scopes) > 2 and scopes[-1] in _INNER_SCOPES else scopes[-1]
    name = name.removesuffix(f"_{operator}")
    if not _MADE_UP.fullmatch(name) and not name.startswith(f"{operator}_"):
        return name
    return match[1] if (match := _KERAS_VARIABLE.fullmatch(parameter[-200:])) else None
