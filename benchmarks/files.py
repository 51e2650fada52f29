"""Loading and saving a large explicit spec, and starting up for a small one."""

import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
import yaml

import nnspec
from benchmarks import networks
from benchmarks.timing import best_seconds, heading, python, ratios, row

BARE_START = """
import click, numpy, pydantic, yaml
class Model(pydantic.BaseModel):
    units: int
Model(units=1)
"""


def yaml_files(folder: Path, dtype: str) -> None:
    ours, theirs = folder / "ours.yaml", folder / "theirs.yaml"
    net = networks.build(networks.BATCHED["784-256-128-10 ReLU"], dtype)
    net.save(ours, explicit=True)

    def plain_load() -> object:
        return yaml.load(ours.read_bytes(), yaml.CSafeLoader)

    def plain_save() -> None:
        theirs.write_text(yaml.dump(data, Dumper=yaml.CSafeDumper, default_flow_style=None), "utf-8")

    data = plain_load()
    loading = best_seconds({"nnspec": lambda: nnspec.load(ours), "peer": plain_load}, turns=3)
    saving = best_seconds({"nnspec": lambda: net.save(ours, explicit=True), "peer": plain_save}, turns=3)
    assert nnspec.load(theirs).fingerprint == nnspec.load(ours).fingerprint == net.fingerprint
    row(f"load 235,000 {dtype} weights from YAML", *ratios(loading), "PyYAML's CSafeLoader")
    row("save them", *ratios(saving), "PyYAML's CSafeDumper")


def short_rows(folder: Path) -> None:
    """Three files of about 10 MB, against the one with long rows."""
    heading("YAML, by the byte", "verify", "speed", "save", "speed")
    dense = nnspec.loads("seed: 1\ndtype: float32\ninput: 1000\nlayers: [{units: 800}]")
    conv = "{type: conv, filters: 256, kernel: 3}"
    kernels = nnspec.loads(f"seed: 1\ndtype: float32\ninput: [256, 3, 3]\nlayers: [{conv}]")
    small, trace = recorded(25_000)
    path = folder / "rows.yaml"
    saves = {
        "rows of 1,000 weights": lambda: dense.save(path, explicit=True),
        "3×3 kernels": lambda: kernels.save(path, explicit=True),
        "a record of short rows": lambda: small.save(path, record=trace),
    }
    costs = []
    for name, save in saves.items():
        seconds = best_seconds({"save": save, "verify": lambda: nnspec.load(path).verify()}, turns=3)
        costs.append({job: seconds[job] / path.stat().st_size for job in ("verify", "save")})
        cells = (
            (f"{1e-6 / cost:.0f} MB/s", f"{costs[0][job] / cost:.2f}x") for job, cost in costs[-1].items()
        )
        row(name, *chain.from_iterable(cells))


def recorded(rows: int) -> tuple[nnspec.Network, nnspec.Trace]:
    net = nnspec.load("example:divisible_by_3")
    return net, net.trace(np.random.default_rng(0).normal(size=(rows, 5)).round(6))


def recording_again(folder: Path) -> None:
    path = folder / "record.yaml"
    net, trace = recorded(100_000)
    net.save(path, record=trace)
    jobs = {
        "again": lambda: nnspec.load(path).save(path, record=trace),
        "first": lambda: net.save(path, record=trace),
    }
    row(
        "load a record of 100,000 rows and replace it", *ratios(best_seconds(jobs, turns=2)), "the first save"
    )


def run() -> None:
    heading("job", "nnspec", "speed", "against")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for dtype in ("float32", "float64"):
            yaml_files(folder, dtype)
        command = ["-m", "nnspec", "eval", "example:divisible_by_3", "--input", "0,1,1,1,0"]
        seconds = best_seconds(
            {"nnspec": python(folder, *command), "peer": python(folder, "-c", BARE_START)}, 20
        )
        row("`eval` of an example, whole process", *ratios(seconds), "importing the four libraries")
        recording_again(folder)
        short_rows(folder)
