"""PyTorch state dicts, named by a spec through `{file:, key:}`."""

import numpy as np
import pytest

import nnspec

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file
nn = torch.nn

SPEC = """\
dtype: float32
input: [2, 5, 5]
layers:
  - type: conv
    weights: {file: model.safetensors, key: 0.weight}
    bias: false
  - type: batchnorm
    activation: relu
    mean: {file: model.safetensors, key: 1.running_mean}
    variance: {file: model.safetensors, key: 1.running_var}
    gamma: {file: model.safetensors, key: 1.weight}
    beta: {file: model.safetensors, key: 1.bias}
  - type: flatten
  - weights: {file: model.safetensors, key: 4.weight}
    bias: {file: model.safetensors, key: 4.bias}
"""


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(27, 4)
    model = nn.Sequential(*layers)
    model(torch.randn(8, 2, 5, 5))  # Moves the running statistics.
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    return model.eval()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_every_float_type_is_read_exactly(model, tmp_path, dtype):
    save_file(model.to(dtype).state_dict(), tmp_path / "model.safetensors")
    net, x = nnspec.loads(SPEC, folder=tmp_path), torch.randn(3, 2, 5, 5)
    model.float()
    assert net.weights["dense1.weights"].tobytes() == model[4].weight.detach().numpy().tobytes()
    np.testing.assert_allclose(net(x.numpy()), model(x).detach(), atol=1e-5)
    assert net(x.numpy()).tobytes() == nnspec.from_torch(model, (2, 5, 5))(x.numpy()).tobytes()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("key: 1.running_var", "key: 1.running_variance", "did you mean '1.running_var'"),
        ("    bias: false\n", "", "must state them all; add bias"),
        ("input:", "layout: in_out\ninput:", "fits when transposed"),
        ("model.safetensors, key: 0.weight", "../model.safetensors", "outside the spec's folder"),
    ],
)
@pytest.mark.filterwarnings("ignore::nnspec.NnspecWarning")
def test_mistakes(model, tmp_path, old, new, cause):
    with pytest.raises(nnspec.SpecError, match=cause):
        nnspec.loads(SPEC.replace(old, new), folder=tmp_path)


def test_a_forgotten_layer_gets_a_warning(model, tmp_path):
    with pytest.warns(nnspec.NnspecWarning, match=r"no layer uses 4\.bias, 4\.weight"):
        nnspec.loads(SPEC.partition("  - type: flatten")[0], folder=tmp_path)


def test_a_pickled_state_dict_is_not_opened(model, tmp_path):
    torch.save(model.state_dict(), tmp_path / "model.pt")
    with pytest.raises(nnspec.FileError, match="pickle"):
        nnspec.load(tmp_path / "model.pt")


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [(30_000_000, 30_000_008, "safetensors header; the limit"), (2**60, 100, "not a readable")],
)
def test_a_header_is_measured_before_it_is_parsed(tmp_path, header, size, cause):
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(header.to_bytes(8, "little"))
        file.truncate(size)
    with pytest.raises(nnspec.NnspecError, match=cause):
        nnspec.loads(SPEC, folder=tmp_path)
