"""Products and interpolation in a draft, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from random_networks import seeds

import nnspec
from nnspec.importers.composites import interpolated
from nnspec.importers.draft import Draft
from nnspec.importers.products import Factor, contracted


def computed(draft, y, *rows):
    return nnspec.Network(nnspec.ModelSpec(**draft.data(y)), engine="numpy")(*rows).reshape(y.shape)


@given(seeds)
def test_any_product_is_numpys_einsum(seed):
    rng, draft = np.random.default_rng(seed), Draft("float64")
    lengths = dict(zip("ijkl", rng.integers(1, 4, 4).tolist(), strict=True))
    left, right = ("".join(rng.permutation(list(lengths))[: rng.integers(1, 4)]) for _ in range(2))
    kept = [c for c in rng.permutation(list(lengths)) if (c in left) + (c in right) == 1]
    result = "".join(rng.permutation(kept + [c for c in left if c in right and rng.random() < 0.4]))
    arrays = [rng.normal(size=[lengths[c] for c in labels]) for labels in (left, right)]
    constant = rng.integers(3)
    tensors = [a if place == constant else draft.add_input(a.shape) for place, a in enumerate(arrays)]
    y = contracted(draft, Factor(tensors[0], left), Factor(tensors[1], right), result)
    rows = [a for place, a in enumerate(arrays) if place != constant]
    np.testing.assert_allclose(computed(draft, y, *rows), np.einsum(f"{left},{right}->{result}", *arrays))


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_interpolation_is_numpys(axis):
    draft, x, places = Draft("float64"), np.random.default_rng(0).normal(size=(4, 4)), [-1, 0.25, 1, 2.5, 3.5]
    y = interpolated(draft, draft.add_input(x.shape), places, axis, None)
    expected = np.apply_along_axis(lambda line: np.interp(places, range(4), line), axis, x)
    np.testing.assert_allclose(computed(draft, y, x), expected)
