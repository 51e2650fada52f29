"""Upsampling and resizing of channels-first images, with TensorFlow's places for the new cells."""

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.keras.site import Site
from nnspec.importers.value import Value
from nnspec.typing import Shape


def resized(site: Site, x: Value, size: Shape, centred: bool = True) -> Value:
    """`centred` lines up the middles of the cells, and not their corners."""
    options, draft = site.options, site.draft
    method = options.choice("interpolation", "bilinear", "nearest")
    if x.shape[1:] == size:  # Models often begin by resizing to the size that their input already has.
        options.pass_over()
        return x
    for key in ("antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio", "preserve_aspect_ratio"):
        options.choice(key, False)
    options.pass_over("fill_mode", "fill_value")
    site.budget.indices(2 * sum(size))
    for axis in (2, 1):
        scale = np.float32(x.shape[axis]) / np.float32(size[axis - 1])
        places = (np.arange(size[axis - 1], dtype=np.float32) + np.float32(centred / 2)) * scale
        if method == "nearest":
            x = draft.take(x, np.minimum(places, x.shape[axis] - 1), axis, site.name)
        else:
            x = composites.interpolated(draft, x, places - np.float32(centred / 2), axis, site.name)
    return x


def upsampled(site: Site, x: Value) -> Value:
    times, writer = site.options.per_axis("size", len(x.shape) - 1, 2), site.layer.writer
    if site.options.get("interpolation", "nearest") == "nearest":
        for axis, count in enumerate(times, 1):
            x = site.repeated(x, axis, count)
        return x
    if len(times) != 2:
        raise site.options.unsupported("interpolation")
    # Keras on its own kept to TensorFlow 1's corners. TensorFlow's copy changed while it was called 2.2.4-tf.
    if site.version < (2, 4) and (
        writer.backend != "tensorflow" or (writer.is_bundled and site.version < (2, 3))
    ):
        raise spec_error("where this release puts bilinear cells is not known; save it with a later one")
    size = tuple(n * count for n, count in zip(x.shape[1:], times, strict=True))
    return resized(site, x, size, centred=site.version >= (2, 4) or writer.is_bundled)
