"""Dense, reshaping and wrapping layers, and the table of all that are supported."""

from nnspec.errors import spec_error
from nnspec.importers.keras import activations, attention, masks, merging, norms, recurrent, spatial
from nnspec.importers.keras.einsum import einsum
from nnspec.importers.keras.site import Converter, Result, Site, Tensor
from nnspec.importers.value import Value
from nnspec.ir.memory import completed

LEFT_OUT = (
    *("InputLayer", "Identity", "ActivityRegularization", "GaussianNoise"),
    *("Dropout", "AlphaDropout", "GaussianDropout", "SpatialDropout1D", "SpatialDropout2D"),
    *(f"Random{what}" for what in ("Flip", "Rotation", "Translation", "Zoom", "Contrast", "Brightness")),
)
_ALIKE_AT_EACH_STEP = (
    *("Dense", "Activation", "LeakyReLU", "ReLU", "ELU", "Softmax"),
    *("Dropout", "BatchNormalization", "LayerNormalization"),
)


def _unchanged(site: Site) -> Value:
    site.options.pass_over()
    return site.x


def _dense(site: Site) -> Value:
    units = site.options.count("units")
    x = site.draft.reshape(site.x, site.x.shape or [1])
    weights = site.weight("kernel", (x.shape[-1], units)).T
    y = site.draft.layer("dense", x, name=site.name, weights=weights, bias=site.bias(units))
    return activations.activated(site, y)


def _einsum_dense(site: Site) -> Value:
    options, stored = site.options, site.layer.weights
    equation, bias_axes = str(options.get("equation")), str(options.get("bias_axes", ""))
    options.pass_over("output_shape")
    y = einsum(site, equation, site.x, site.weight("kernel", stored["kernel"].shape))
    if bias_axes:
        bias = site.weight("bias", stored["bias"].shape)
        if equation.endswith("...") or bias.ndim > len(y.shape):
            raise options.unsupported("bias_axes")
        y = site.draft.formula("y + bias", site.name, y=y, bias=bias)
    return activations.activated(site, y)


def _time_distributed(site: Site) -> Result:
    draft, inner, x = site.draft, site.layer.parts["layer"], site.x
    site.options.pass_over("layer")
    if len(x.shape) < 2 and inner.kind != "Embedding":
        raise spec_error("its steps have no axis of their own; put a Reshape before it")
    if inner.kind in _ALIKE_AT_EACH_STEP:
        return site.inside(inner, outer_axes=1).run(LAYERS[inner.kind])
    if inner.kind == "Flatten" and inner.options.get("data_format") != "channels_first":
        return draft.reshape(x, (x.shape[0], x.size // x.shape[0]))
    # Anything else stands once for each step, with its weights tied.
    mask, steps, conversion, copies = site.tensors[0].mask, [], site.conversion, site.conversion.copies
    for step in range(x.shape[0]):
        conversion.copies = 0 if step else copies * x.shape[0]
        conversion.count_calls(1)  # For the slice.
        y, *others = conversion.apply(inner, [Tensor(draft.take(x, step, 0), site.tensors[0].integer)])
        if others or y.mask or y.integer or (mask and len(mask.shape) > 1):
            raise spec_error("masks, integers and several outputs within its steps are not supported")
        steps.append(y.value)
    conversion.copies = copies
    return merging.stacked(site, steps, 0)


def _flatten(site: Site) -> Value:
    channels_first = site.options.choice("data_format", "channels_last", "channels_first") != "channels_last"
    return site.draft.flatten(site.x.moved(0, -1) if channels_first else site.x, site.name)


def _reshape(site: Site) -> Value:
    shape = site.options.integers("target_shape", least=-1)
    return site.draft.reshape(site.x, completed(shape, site.x.size))


def _repeat_vector(site: Site) -> Value:
    row = site.draft.reshape(site.x, [1, site.x.size])
    return site.repeated(row, 0, site.options.count("n"))


LAYERS: dict[str, Converter] = {
    **dict.fromkeys(LEFT_OUT, _unchanged),
    **activations.LAYERS,
    **spatial.LAYERS,
    **norms.LAYERS,
    **merging.LAYERS,
    **recurrent.LAYERS,
    **attention.LAYERS,
    "Dense": _dense,
    "EinsumDense": _einsum_dense,
    "TimeDistributed": _time_distributed,
    "Masking": masks.masking,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Permute": lambda site: site.x.transposed([axis - 1 for axis in site.options.integers("dims")]),
    "RepeatVector": _repeat_vector,
}
CELLS = (*recurrent.CELLS, "StackedRNNCells")
