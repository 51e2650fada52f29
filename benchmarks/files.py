"""Loading and saving a large explicit spec, and starting up for a small one."""

import tempfile
from pathlib import Path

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
