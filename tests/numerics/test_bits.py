"""The exact bits of the functions: as the docs define them, as they are pinned, and as they are derived."""

import hashlib
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from conformance.definitions import definitions
from numerics.samples import FUNCTIONS, arguments, both_dtypes, gradients, values

from nnspec.numerics import coefficients

HERE = Path(__file__).parent
PINNED = json.loads((HERE / "pinned.json").read_text(encoding="utf-8"))


def texts(numbers):
    """Text tells −0 from 0, and one NaN from no other."""
    return [repr(float(number)) for number in numbers]


def digest(name, dtype):
    x = arguments(dtype)
    return hashlib.sha256(" ".join(texts([*values(name, x), *gradients(name, 1, x)])).encode()).hexdigest()


@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docs_define_every_bit(name, dtype):
    page = definitions(dtype)
    real = page["real"]
    options = [real(0.3)] * len(FUNCTIONS[name][1])
    xs = np.append(arguments(dtype), np.array([-np.inf, np.inf], dtype))
    xs = xs[xs != 0] if name in ("log", "sqrt") else xs  # Python refuses to divide by zero.
    function = {"abs": abs, "round": page["round_even"]}.get(name) or page[name]
    with np.errstate(over="ignore"):
        pairs = [(function(x, *options), x) for x in map(real, xs)]
        slopes = [page["GRADIENTS"][name](real(-0.7), y, x, *options) for y, x in pairs]
    assert texts(values(name, xs, *options)) == texts(y for y, _ in pairs)
    assert texts(gradients(name, -0.7, xs, *options)) == texts(slopes)
    if options:
        with np.errstate(over="ignore"):
            slopes = [page["SECOND_GRADIENTS"][name](real(-0.7), y, x, *options) for y, x in pairs]
        rule = FUNCTIONS[name][0].gradients[1]
        assert texts(
            rule.evaluate(np.full_like(xs, -0.7), values(name, xs, *options), xs, *options)
        ) == texts(slopes)


@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bits_are_frozen(name, dtype):
    """Saved records depend on these. A change that fails here breaks them, however accurate it is."""
    pinned = PINNED[dtype][name]
    x = np.array(pinned["x"], dtype)
    assert texts(values(name, x)) == texts(pinned["y"])
    assert texts(gradients(name, 1, x)) == texts(pinned["dy/dx"])
    assert digest(name, dtype) == pinned["sha256"]


def test_the_script_derives_the_coefficients():
    script = runpy.run_path(str(HERE.parents[1] / "docs" / "derive_coefficients.py"))
    assert script["source"]() == Path(coefficients.__file__).read_text(encoding="utf-8")


def test_the_docs_list_the_coefficients():
    tables = {name: table for name, table in vars(coefficients).items() if name.isupper()}
    assert tables == {name: definitions()[name] for name in tables}
