"""Embeddings, recurrent layers and attention against PyTorch, in values and gradients, on random options."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_networks import seeds

import nnspec

torch = pytest.importorskip("torch")
ENGINES = st.sampled_from(["numpy", "numpy", "native"])
FEWER = settings(max_examples=settings().max_examples // 2)


def assert_alike(data, given, result, parameters, engine, rng):
    """`result` is PyTorch's; `given` and `parameters` are its tensors, under our names and arranged as ours."""
    net = nnspec.Network(nnspec.ModelSpec(layout="out_in", loss="half_sse", **data), engine=engine)
    target = rng.normal(size=result.shape)
    trace = net.trace({key: x.detach().numpy() for key, x in given.items()}, target, gradients=True)
    leaves = {f"input.{key}": x for key, x in given.items() if x.requires_grad}
    leaves |= {f"it.{field}": tensor for field, tensor in parameters.items()}
    loss = ((result - torch.tensor(target)) ** 2).sum() / (2 * len(target))
    np.testing.assert_allclose(trace["output"], result.detach(), rtol=1e-10, atol=1e-12)
    for name, gradient in zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True):
        np.testing.assert_allclose(trace[f"{name}.grad"], gradient, rtol=1e-9, atol=1e-11, err_msg=name)
    return trace


def leaf(rng, *shape):
    return torch.tensor(rng.normal(size=shape), requires_grad=True)


def spec(given, layer, parameters):
    arrays = {field: tensor.detach().numpy() for field, tensor in parameters.items()}
    return {
        "inputs": {key: list(x.shape[1:]) for key, x in given.items()},
        "layers": [{"name": "it", **layer, **arrays}],
    }


def gru_reset_before(x, h, w, u, b, c):
    (xr, xz, xn), (hr, hz, _), n = (x @ w.T + b + c).chunk(3, 1), (h @ u.T).chunk(3, 1), h.shape[1]
    r, z = torch.sigmoid(xr + hr), torch.sigmoid(xz + hz)
    return (1 - z) * torch.tanh(xn + (r * h) @ u[2 * n :].T) + z * h


@pytest.mark.parametrize("kind", ["rnn", "relu", "lstm", "gru", "gru_before"])
@given(seeds, ENGINES)
@FEWER
def test_recurrent(kind, seed, engine):
    rng = np.random.default_rng(seed)
    rows, steps, features, units = rng.integers(1, 7, 4).tolist()
    reverse, last, has_start, has_mask, has_biases = (rng.random(5) < 0.5).tolist()
    letters = {"lstm": "ifgo", "gru": "rzn", "gru_before": "rzn"}.get(kind, "h")
    order, stacked = rng.permutation(len(letters)), len(letters) * units
    shapes = {"weights": (stacked, features), "recurrent_weights": (stacked, units)}
    shapes |= {"bias": (stacked,), "recurrent_bias": (stacked,)} if has_biases else {}
    parameters = {field: leaf(rng, *shape) for field, shape in shapes.items()}
    usual = [p.unflatten(0, (-1, units))[np.argsort(order)].flatten(0, 1) for p in parameters.values()]
    usual += [] if has_biases else [torch.zeros(stacked, dtype=torch.float64)] * 2

    names = ["h", "c"] if kind == "lstm" else ["h"]
    given = {"x": leaf(rng, rows, steps, features)} | {
        name: leaf(rng, rows, units) for name in names * has_start
    }
    given |= (
        {"keep": torch.tensor(rng.integers(0, 3, (rows, steps)), dtype=torch.float64)} if has_mask else {}
    )
    state, outputs = [given.get(name, torch.zeros(rows, units, dtype=torch.float64)) for name in names], {}
    cells = {
        "rnn": torch.rnn_tanh_cell,
        "relu": torch.rnn_relu_cell,
        "gru": torch.gru_cell,
        "gru_before": gru_reset_before,
    }
    for step in reversed(range(steps)) if reverse else range(steps):
        x = given["x"][:, step]
        new = torch.lstm_cell(x, state, *usual) if kind == "lstm" else [cells[kind](x, state[0], *usual)]
        state = [
            torch.where(given["keep"][:, step, None] != 0, a, b) if has_mask else a
            for a, b in zip(new, state, strict=True)
        ]
        outputs[step] = state[0]

    layer = {"type": {"relu": "rnn", "gru_before": "gru"}.get(kind, kind), "from": "x", "reverse": reverse}
    layer |= {
        "keep": "last" if last else "all",
        "state": names if has_start else None,
        "mask": "keep" if has_mask else None,
    }
    layer |= {"gates": "".join(letters[at] for at in order)} if letters[1:] else {}
    layer |= {"relu": {"activation": "relu"}, "gru_before": {"reset_after": False}}.get(kind, {})
    result = state[0] if last else torch.stack([outputs[step] for step in range(steps)], 1)
    trace = assert_alike(
        spec(given, layer | {"bias": False}, parameters), given, result, parameters, engine, rng
    )
    for part, expected in zip(("last", "last_cell"), state, strict=False):
        np.testing.assert_allclose(trace[f"it.{part}"], expected.detach(), rtol=1e-10, atol=1e-12)


@given(seeds, ENGINES)
def test_attention(seed, engine):
    rng = np.random.default_rng(seed)
    rows, queries, keys, width, heads, size, value_size, out = rng.integers(1, 5, 8).tolist()
    causal, has_offsets, has_output = (rng.random(3) < 0.5).tolist()
    given = {"q": leaf(rng, rows, queries, width)}
    given |= {key: leaf(rng, rows, keys, width + 1) for key in "kv"[: rng.integers(3)]}
    sequences, layer = (
        list(given.values()),
        {"type": "attention", "from": list(given), "heads": heads, "causal": causal},
    )
    read = {"query": sequences[0], "key": sequences[min(1, len(sequences) - 1)], "value": sequences[-1]}
    keys, parameters, projected = read["key"].shape[1], {}, []
    for name, x in read.items():
        units = heads * (value_size if name == "value" else size)
        parameters |= {
            f"{name}_weights": (w := leaf(rng, units, x.shape[2])),
            f"{name}_bias": (b := leaf(rng, units)),
        }
        projected.append((x @ w.T + b).unflatten(2, (heads, -1)).transpose(1, 2))

    allowed = torch.ones(rows, heads, queries, keys, dtype=bool)
    allowed = allowed.tril() if causal else allowed
    if rank := int(rng.integers(4)):
        given["keep"] = torch.tensor(rng.random((rows, *allowed.shape[-rank:])) < 0.7).double()
        allowed, layer["mask"] = (
            allowed & given["keep"].reshape(rows, *[1] * (3 - rank), *allowed.shape[-rank:]).bool(),
            "keep",
        )
    added = torch.zeros(allowed.shape, dtype=torch.float64)
    if has_offsets:
        added, layer["offsets"] = given.setdefault("more", leaf(rng, rows, queries, keys))[:, None], "more"
    layer["scale"] = 0.3 if rng.random() < 0.3 else None
    result = torch.nn.functional.scaled_dot_product_attention(
        *projected, torch.where(allowed, added, -np.inf), scale=layer["scale"]
    )
    result = result.transpose(1, 2).flatten(2)
    if has_output:
        parameters |= {"output_weights": leaf(rng, out, result.shape[2]), "output_bias": leaf(rng, out)}
        result = result @ parameters["output_weights"].T + parameters["output_bias"]
    assert_alike(
        spec(given, layer | {"output_weights": False}, parameters), given, result, parameters, engine, rng
    )


@given(seeds, ENGINES)
@FEWER
def test_embedding(seed, engine):
    rng = np.random.default_rng(seed)
    parameters = {"weights": leaf(rng, 5, int(rng.integers(1, 20)))}
    tokens = torch.tensor(rng.integers(5, size=rng.integers(1, 10, rng.integers(2, 4))))
    result, given = torch.nn.functional.embedding(tokens, parameters["weights"]), {"x": tokens.double()}
    assert_alike(spec(given, {"type": "embedding"}, parameters), given, result, parameters, engine, rng)
