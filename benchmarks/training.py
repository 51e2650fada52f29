"""Fitting 64-64-10 to scikit-learn's digits: Adam, batch 32, 100 epochs."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nnspec
from benchmarks.timing import best_seconds, heading, python, ratios, row

SPEC = """
seed: 0
input: 64
layers: [{units: 64, activation: relu}, {units: 10, activation: softmax}]
loss: cross_entropy
train: {optimizer: adam, rate: 0.001, batch: 32, epochs: 100}
"""
PEER = """
import pickle, warnings
import numpy as np
from sklearn.neural_network import MLPClassifier

def fit(x, y):
    model = MLPClassifier([64], alpha=0, batch_size=32, max_iter=100, n_iter_no_change=100, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(x, y)

if __name__ == "__main__":
    with open("model.pkl", "wb") as file:
        pickle.dump(fit(np.load("x.npy"), np.load("y.npy")), file)
"""
COMMAND = "train net.yaml --input x.npy --target y.npy --save trained.yaml --force"


def run() -> None:
    images, digits = load_digits(return_X_y=True)
    x, test_x, y, test_y = train_test_split(images / 16, digits, random_state=0)
    peer: dict[str, Any] = {"__name__": "peer"}
    exec(PEER, peer)
    fits = {"nnspec": lambda: nnspec.loads(SPEC).train(x, y), "peer": lambda: peer["fit"](x, y)}
    ours, theirs = np.mean(fits["nnspec"]()(test_x).argmax(1) == test_y), fits["peer"]().score(test_x, test_y)
    assert abs(ours - theirs) <= 0.02

    heading("training on digits", "nnspec", "MLPClassifier")
    row("test accuracy", f"{ours:.1%}", f"{theirs:.1%}")
    row("the fit", *ratios(best_seconds(fits, turns=5)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "net.yaml").write_text(SPEC, "utf-8")
        np.save(folder / "x.npy", x)
        np.save(folder / "y.npy", y)
        jobs = {
            "nnspec": python(folder, "-m", "nnspec", *COMMAND.split()),
            "peer": python(folder, "-c", PEER),
        }
        row("whole process", *ratios(best_seconds(jobs, turns=5)))
