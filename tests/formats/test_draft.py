"""Whatever an importer asks of a draft, the spec computes what NumPy does, and reads well."""

import numpy as np
from hypothesis import given, settings
from random_networks import seeds

import nnspec
from nnspec.importers.draft import Draft


def network(draft, outputs, **options):
    return nnspec.Network(nnspec.ModelSpec(**draft.data(outputs, **options)))


def operate(rng, draft, pool):
    """One random operation on pairs of a draft's value and its array."""
    x, a = pool[-1] if rng.random() < 0.6 else pool[rng.integers(len(pool))]
    axis = int(rng.integers(a.ndim)) if a.ndim else None
    varying = rng.normal(size=[n if rng.random() < 0.5 else 1 for n in a.shape[rng.integers(a.ndim + 1) :]])
    match int(rng.integers(9 if a.ndim else 3)):
        case 0:
            return draft.formula("x * c - 1", x=x, c=varying), a * varying - 1
        case 1:
            return draft.activate(x, "tanh"), np.tanh(a)
        case 2:
            y, b = next(
                (y, b)
                for y, b in pool
                if all(n in (1, m) for n, m in zip(b.shape[::-1], a.shape[::-1], strict=False))
            )
            return draft.formula("max(y, x) + x", x=x, y=y), np.maximum(b, a) + a
        case 3:
            order = rng.permutation(a.ndim).tolist()
            return x.transposed(order), a.transpose(order)
        case 4:
            shape = rng.permutation([*a.shape[:-2], int(np.prod(a.shape[-2:])), 1]).tolist()
            return draft.reshape(x, shape), a.reshape(shape)
        case 5:
            keep = bool(rng.integers(2))
            return draft.reduce(x, "sum", [axis], keep), a.sum(axis, keepdims=keep)
        case 6:
            indices = rng.integers(-a.shape[axis], a.shape[axis], rng.integers(1, 3, rng.integers(2)))
            return draft.take(x, indices, axis), a.take(indices, axis)
        case 7:
            return draft.cellwise("scale", x, factor=varying, shift=-2.0), a * varying - 2
    if a.ndim == 1:
        return draft.matmul(x, draft.constant(a)), a @ a
    return draft.matmul(x, x.moved(-1, -2)), a @ a.swapaxes(-1, -2)


@given(seeds)
@settings(max_examples=5 * settings().max_examples)
def test_random_operations(seed):
    rng, draft = np.random.default_rng(seed), Draft("float64")
    rows = [rng.normal(size=rng.integers(1, 4, rng.integers(1, 4))) for _ in range(rng.integers(1, 3))]
    pool = [(draft.add_input(row.shape), row) for row in rows]
    for _ in range(7):
        x, expected = operate(rng, draft, pool)
        assert x.shape == np.shape(expected)
        pool.append((x, np.asarray(expected)))
    ends = {"last": pool[-1], "other": pool[rng.integers(len(pool))]}
    found = network(draft, {key: x for key, (x, _) in ends.items()})(*rows)
    for key, (_, expected) in ends.items():
        np.testing.assert_allclose(found[key], np.atleast_1d(expected), rtol=1e-9, atol=1e-9, strict=True)


def test_a_chain_is_one_formula():
    draft = Draft("float32")
    a, b = draft.add_input([3], "a"), draft.add_input([3], "b:0")
    spread = draft.formula("sqrt(x)", x=draft.cellwise("scale", b, shift=np.float32(1e-5)))
    y = draft.activate(draft.formula("p / q", "ratio", p=a, q=spread), "relu")
    assert draft.data(y)["layers"] == [
        {"type": "formula", "name": "ratio", "formula": "a / sqrt(b_0 + 1e-05)", "activation": "relu"}
    ]


def test_views_of_one_array_are_tied():
    draft, weights = Draft("float64"), np.arange(6.0).reshape(2, 3)
    code = draft.layer("dense", draft.add_input([3]), name="code", weights=weights, bias=False)
    net = network(draft, draft.layer("dense", code, weights=weights.T, bias=False))
    assert list(net.weights) == ["code.weights"]
    assert net([1, 0, 0]).tolist() == (weights.T @ weights)[0].tolist()


def test_inputs_that_nothing_reads():
    draft = Draft("float64")
    _, b = draft.add_input([1], "a"), draft.add_input([2], "b")
    assert network(draft, b).inputs == {"a": (1,), "b": (2,)}
