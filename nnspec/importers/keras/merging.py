"""Layers that join several inputs."""

from collections.abc import Sequence
from functools import reduce

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.keras.norms import unit_length
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Converter, Site
from nnspec.importers.products import Factor, contracted
from nnspec.importers.value import Value


def joined(site: Site, type: str, values: Sequence[Value], name: str | None) -> Value:
    """An `add` or a `multiply`, with axes put in front of the values that have fewer."""
    rank = max(1, *(len(x.shape) for x in values))
    aligned = [site.draft.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in values]
    y = site.draft.along(type, *aligned, name=name) if values[1:] else aligned[0]
    return y if any(x.shape for x in values) else site.draft.reshape(y, ())


def concatenated(site: Site, values: Sequence[Value], axis: int) -> Value:
    return site.draft.along("concat", *values, axis=axis, name=site.name) if values[1:] else values[0]


def stacked(site: Site, values: Sequence[Value], axis: int) -> Value:
    return concatenated(
        site, [site.draft.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in values], axis
    )


def average(site: Site, values: Sequence[Value]) -> Value:
    return site.draft.formula("x / n", site.name, x=joined(site, "add", values, None), n=len(values))


def _extreme(function: str) -> Converter:
    return lambda site: reduce(
        lambda a, b: site.draft.formula(f"{function}(a, b)", site.name, a=a, b=b), site.inputs
    )


def _dot(site: Site) -> Value:
    given = site.options.integers("axes", least=-8)
    if len(given) > 2:
        raise site.options.unsupported("axes")
    factors = []
    for side, x, axis in zip("ab", site.exactly(2), (given[0], given[-1]), strict=True):
        summed = Options({"axes": axis}).axis("axes", len(x.shape))
        if site.options.flag("normalize", False):
            x = unit_length(site, x, [summed], 1e-14 if site.version >= (3, 0) else 1e-12, None)
        factors.append(Factor(x, ["" if n == summed else f"{side}{n}" for n in range(len(x.shape))]))
    result = [label for factor in factors for label in factor.labels if label]
    if site.version < (2, 4) and max(len(x.shape) for x in site.inputs) > 2:
        raise spec_error(
            "releases until 2.3 differ on inputs of more than two axes; save it with a later one"
        )
    y = contracted(site.draft, factors[0], factors[1], result, site.name)
    return site.draft.reshape(y, y.shape or (1,))


LAYERS: dict[str, Converter] = {
    "Add": lambda site: joined(site, "add", site.inputs, site.name),
    "Multiply": lambda site: joined(site, "multiply", site.inputs, site.name),
    "Concatenate": lambda site: concatenated(
        site, site.inputs, site.options.axis("axis", len(site.inputs[0].shape))
    ),
    "Subtract": lambda site: composites.subtract(site.draft, site.exactly(2)[0], site.inputs[1], site.name),
    "Average": lambda site: average(site, site.inputs),
    "Maximum": _extreme("max"),
    "Minimum": _extreme("min"),
    "Dot": _dot,
}
