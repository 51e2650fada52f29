"""The manual's GPT-2, on a tiny random file of the same layout."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import nnspec

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.numpy").save_file
PAGE = (Path(__file__).parents[1] / "docs" / "gpt2.md").read_text("utf-8")
POSITIONS = 40


def saved(folder, width=24, tokens=50):
    """The page's spec for another width, and its arrays by their keys."""
    rng = np.random.default_rng(0)
    matrices = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    block = {"ln_1": (1,), "ln_2": (1,)} | matrices
    shapes = {"wte.weight": (tokens, width), "wpe.weight": (POSITIONS, width)}
    for name, parts in {
        "ln_f": (1,),
        **{f"h.{n}.{key}": block[key] for n in range(6) for key in block},
    }.items():
        shapes |= {f"{name}.weight": np.multiply(parts, width), f"{name}.bias": parts[-1] * width}
    arrays = {key: rng.normal(0, 0.3, shape).astype(np.float32) for key, shape in shapes.items()}
    arrays |= {f"h.{n}.attn.bias": np.tri(POSITIONS, dtype=np.float32)[None, None] for n in range(6)}
    save_file({f"transformer.{key}": array for key, array in arrays.items()}, folder / "model.safetensors")
    spec = re.search(r"```yaml.*?\n(.*?)```", PAGE, re.DOTALL)[1]
    (path := folder / "gpt2.yaml").write_text(spec.replace("768", str(width)).replace("1536", str(2 * width)))
    return path, arrays


def pytorch_logits(arrays, tokens):
    functional, w = torch.nn.functional, {key: torch.tensor(array).double() for key, array in arrays.items()}

    def norm(x, name):
        return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for h in (f"h.{n}" for n in range(6)):
        q, k, v = (
            linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").unflatten(1, (3, 12, -1)).permute(1, 2, 0, 3)
        )
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(heads.transpose(0, 1).flatten(1), f"{h}.attn.c_proj")
        wide = functional.gelu(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh")
        x = x + linear(wide, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


@pytest.mark.filterwarnings("error")
def test_pytorchs_logits_with_the_same_bits_alone_in_a_batch_and_streamed(tmp_path, engine):
    path, arrays = saved(tmp_path)
    net, rows = nnspec.load(path, engine=engine), np.random.default_rng(1).integers(50, size=(5, POSITIONS))
    logits, stream = net(rows[0]), net.stream()
    np.testing.assert_allclose(logits, pytorch_logits(arrays, rows[0]), atol=1e-5)
    assert net(rows)[0].tobytes() == logits.tobytes()
    assert np.stack([stream(token) for token in rows[0]]).tobytes() == logits.tobytes()


def test_the_weights_are_held_once_and_packed_once(tmp_path):
    pytest.importorskip("llvmlite")
    path, arrays = saved(tmp_path, tokens=200_000)
    size = sum(array.nbytes for array in arrays.values())
    tracemalloc.start()
    try:
        net = nnspec.load(path, engine="native")
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size
        net([1])
        packed = tracemalloc.get_traced_memory()[0]
        net([1, 2, 3])
        (stream := net.stream())(1)
        assert tracemalloc.get_traced_memory()[0] < packed + 0.9 * size, stream
    finally:
        tracemalloc.stop()
