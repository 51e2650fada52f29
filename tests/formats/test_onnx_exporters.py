"""Files as PyTorch and skl2onnx write them."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_runs_alike, imported, imported_with, outline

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


@pytest.mark.parametrize("free", [False, True])
def test_pytorch_policy_and_slice_assignment(free, tmp_path):
    torch, path = pytest.importorskip("torch"), tmp_path / "policy.onnx"

    class Policy(torch.nn.Module):
        def __init__(self, samples):
            super().__init__()
            self.actor, self.samples = torch.nn.Linear(4, 3), samples

        def forward(self, x):
            scores = self.actor(x)
            scores[:, 1:] = scores[:, 1:].sigmoid()
            choices = torch.distributions.Categorical(logits=scores)
            action = choices.sample() if self.samples else choices.probs.argmax(1)
            return action, choices.log_prob(action)

    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}} if free else None, "dynamo": False}
    torch.onnx.export(Policy(samples=False), torch.zeros(12, 4), path, **options)
    imported_with(onnx.load(path), tmp_path, {"x": ROWS})
    torch.onnx.export(Policy(samples=True), torch.zeros(1, 4), path, **options)
    with pytest.raises(nnspec.FileError, match=r"Multinomial node .* draws random numbers"):
        nnspec.load(path)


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
        ([3, 7] * 6, "dense+relu dense+sigmoid formula concat", ("3", "7")),
        (["cat", "dog", "eel"] * 4, "dense+relu dense+softmax", ("cat", "dog", "eel")),
    ],
)
def test_classifier(target, layers, names, zipmap, tmp_path):
    net = imported(converted(mlp("MLPClassifier"), target, options={"zipmap": zipmap}), tmp_path)
    assert (outline(net), net.spec.output.names) == (layers, names)


@pytest.mark.parametrize("target", [[3, 7] * 6, ["cat", "dog", "eel"] * 4])
def test_logistic_regression(target, tmp_path):
    net = imported(
        converted(pytest.importorskip("sklearn.linear_model").LogisticRegression(), target), tmp_path
    )
    assert net.spec.output.names == tuple(map(str, dict.fromkeys(target)))


def test_columns_with_missing_values(tmp_path):
    table = pytest.importorskip("pandas").DataFrame(np.where(ROWS > 1, np.nan, ROWS), columns=list("abcd"))
    imputer = pytest.importorskip("sklearn.impute").SimpleImputer()
    pipeline = pytest.importorskip("sklearn.pipeline").make_pipeline(imputer, mlp("MLPRegressor"))
    model = pytest.importorskip("skl2onnx").to_onnx(pipeline.fit(table, ROWS[:, 0]), table)
    net = imported_with(model, tmp_path, {name: table[[name]].to_numpy() for name in table})
    assert list(net.inputs) == list("abcd")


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
