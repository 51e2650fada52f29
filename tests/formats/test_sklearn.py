import numpy as np
import pytest

import nnspec

pytest.importorskip("sklearn")
from sklearn import preprocessing
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(2, 3, (30, 3))
SETTINGS = {"hidden_layer_sizes": (3, 4), "max_iter": 3, "random_state": 0}


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (np.array(["b", "a", "c"] * 10), ("a", "b", "c")),
        (np.array([3, 7] * 15), ("3", "7")),
        (X > 2, ("0", "1", "2")),
    ],
)
@pytest.mark.parametrize("activation", ["relu", "logistic"])
def test_a_classifier_gives_predict_proba(labels, names, activation):
    model = MLPClassifier(activation=activation, **SETTINGS).fit(X, labels)
    net = nnspec.from_sklearn(model)
    np.testing.assert_allclose(net(X), model.predict_proba(X), rtol=1e-11)
    assert net.output_names == names


@pytest.mark.parametrize(
    "scaler",
    [
        "passthrough",
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.StandardScaler(with_std=False),
        preprocessing.RobustScaler(with_centering=False),
        preprocessing.MinMaxScaler((-1, 2), clip=True),
        make_pipeline(preprocessing.RobustScaler(), preprocessing.MaxAbsScaler()),
    ],
)
def test_a_regressor_behind_a_scaler_gives_predict(scaler):
    model = Pipeline([("scale", scaler), ("mlp", MLPRegressor(activation="tanh", **SETTINGS))]).fit(
        X, X[:, :2]
    )
    np.testing.assert_allclose(nnspec.from_sklearn(model)(X * 2), model.predict(X * 2), rtol=1e-11)


@pytest.mark.parametrize("loss", ["squared_error", *["poisson"] * ("loss" in MLPRegressor().get_params())])
def test_each_loss_of_a_regressor(loss):
    model = MLPRegressor(**SETTINGS)
    model.loss = loss  # An argument only since scikit-learn 1.7.
    model.fit(X, abs(X[:, :2]))
    np.testing.assert_allclose(nnspec.from_sklearn(model)(X), model.predict(X), rtol=1e-11)


def test_columns_name_the_inputs_and_the_dtype_is_kept():
    table = pytest.importorskip("pandas").DataFrame(X.astype(np.float32), columns=["age", "mass", "height"])
    model = make_pipeline(preprocessing.StandardScaler(), MLPRegressor(**SETTINGS)).fit(table, X[:, 0])
    net = nnspec.from_sklearn(model)
    assert (net.input_names, net.dtype) == (("age", "mass", "height"), np.float32)
    assert [node.name for node in net.layers] == ["normalize1", "hidden1", "hidden2", "output"]
    np.testing.assert_allclose(net(table.to_numpy())[:, 0], model.predict(table), atol=1e-5)


class Custom(MLPRegressor):
    pass


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (MLPRegressor(), "not fitted"),
        (make_pipeline(preprocessing.Normalizer(), MLPRegressor()), "Normalizer is not supported"),
        (make_pipeline(preprocessing.StandardScaler()), "not StandardScaler"),
        (Custom(), "not Custom"),
        (None, "not NoneType"),
    ],
)
def test_refusals(model, cause):
    with pytest.raises(nnspec.InputError, match=cause):
        nnspec.from_sklearn(model)
