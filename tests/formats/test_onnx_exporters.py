"""Files as PyTorch and skl2onnx write them."""

import numpy as np
import pytest
from onnx_models import assert_runs_alike, imported, outline

import nnspec

pytestmark = pytest.mark.filterwarnings("ignore")


def torch_models():
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.norm, self.inner = (
                nn.Conv2d(2, 3, 3),
                nn.BatchNorm2d(3),
                nn.Conv2d(3, 3, 3, padding=1),
            )
            self.pool, self.head = nn.MaxPool2d(2, ceil_mode=True), nn.Linear(27, 2)

        def forward(self, x):
            x = self.norm(self.stem(x)).relu()
            x = self.pool((x + self.inner(x)).relu())
            return self.head(x.view(-1, x.numel() // x.size(0))).log_softmax(1)

    torch.manual_seed(0)
    mlp = nn.Sequential(
        nn.Linear(4, 6), nn.LayerNorm(6), nn.GELU(), nn.Dropout(), nn.Linear(6, 2), nn.Softplus()
    )
    signal = nn.Sequential(nn.Conv1d(2, 3, 3, dilation=2), nn.SiLU(), nn.AdaptiveAvgPool1d(2), nn.Flatten())
    return {
        "mlp": (mlp, [4], "dense layernorm+gelu dense+softplus"),
        "signal": (signal, [2, 12], "conv+silu avg_pool flatten"),
        "residual": (Residual(), [2, 7, 7], "conv+relu conv add+relu max_pool flatten dense+log_softmax"),
    }


@pytest.mark.parametrize(
    ("name", "opset", "dynamo"),
    [(name, opset, False) for name in ("mlp", "signal", "residual") for opset in (10, 13, 20)]
    + [("mlp", 20, True), ("residual", 20, True)],
)
def test_pytorch(name, opset, dynamo, tmp_path):
    module, shape, layers = torch_models()[name]
    torch, path = pytest.importorskip("torch"), tmp_path / "model.onnx"
    if dynamo:
        pytest.importorskip("onnxscript")
    free = {"dynamic_shapes": [{0: "N"}]} if dynamo else {"dynamic_axes": {"x": {0: "N"}}}
    example = (torch.zeros(2, *shape),)
    torch.onnx.export(
        module.eval(), example, path, input_names=["x"], opset_version=opset, dynamo=dynamo, **free
    )
    assert_runs_alike(net := nnspec.load(path), path)
    assert outline(net) == layers


ROWS = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)


def converted(estimator, target, dtype=np.float32, **options):
    return pytest.importorskip("skl2onnx").to_onnx(
        estimator.fit(ROWS, target), ROWS[:1].astype(dtype), **options
    )


def mlp(kind):
    return getattr(pytest.importorskip("sklearn.neural_network"), kind)(
        hidden_layer_sizes=[5], max_iter=2, random_state=0
    )


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    ("target", "layers", "names"),
    [
        ([3, 7] * 6, "dense+relu dense+sigmoid scale concat", ("3", "7")),
        (["cat", "dog", "eel"] * 4, "dense+relu dense+softmax", ("cat", "dog", "eel")),
    ],
)
def test_classifier(target, layers, names, zipmap, tmp_path):
    net = imported(converted(mlp("MLPClassifier"), target, options={"zipmap": zipmap}), tmp_path)
    assert (outline(net), net.spec.output.names) == (layers, names)


def test_multilabel_classifier(tmp_path):
    net = imported(converted(mlp("MLPClassifier"), ROWS > 0, options={"zipmap": False}), tmp_path)
    assert outline(net) == "dense+relu dense+sigmoid"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scaler", ["StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler"])
def test_regressor_behind_a_scaler(scaler, dtype, tmp_path):
    first = getattr(pytest.importorskip("sklearn.preprocessing"), scaler)()
    pipeline = pytest.importorskip("sklearn.pipeline").make_pipeline(first, mlp("MLPRegressor"))
    net = imported(converted(pipeline, ROWS[:, 0], dtype), tmp_path)
    assert outline(net).endswith(" dense+relu dense")
    assert net.dtype == dtype
