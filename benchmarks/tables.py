"""File to file, whole process: `nnspec eval` against the scripts that people write for the same job."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import nnspec
from benchmarks.timing import best_seconds, heading, python, ratios, row

ROWS = 2_000_000
JOBS = [
    ([5, 3, 3, 2], "sigmoid", "float32", ROWS),
    ([5, 3, 3, 2], "sigmoid", "float64", ROWS),
    ([17, 64, 64, 6], "tanh", "float32", ROWS),
    ([784, 256, 128, 10], "relu", "float32", 100_000),
    ([5, 3, 3, 2], "sigmoid", "float32", 1_000),
]

PEERS = {
    "polars": """
import sys, onnxruntime, polars as pl
x = pl.read_csv("in.csv").to_numpy(order="c").astype(sys.argv[1], copy=False)
[y] = onnxruntime.InferenceSession("net.onnx").run(["output"], {"input": x})
pl.DataFrame(y).write_csv("polars.csv")
""",
    "pandas": """
import sys, onnxruntime, pandas as pd
x = pd.read_csv("in.csv").to_numpy(sys.argv[1])
[y] = onnxruntime.InferenceSession("net.onnx").run(["output"], {"input": x})
pd.DataFrame(y).to_csv("pandas.csv", index=False)
""",
}

# A child's peak starts at its parent's, so a small process starts the one that is measured.
PEAK_MEGABYTES = """
import pathlib, resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
pathlib.Path("peak").write_text(f"{peak:.0f} MB")
"""


def write_network(folder: Path, sizes: list[int], activation: str, dtype: str) -> None:
    layers = "".join(f"  - {{units: {units}, activation: {activation}}}\n" for units in sizes[1:])
    net = nnspec.loads(f"seed: 1\ndtype: {dtype}\ninput: {sizes[0]}\nlayers:\n{layers}")
    net.save(folder / "net.yaml")
    net.save(folder / "net.onnx")


def table(rows: int, columns: int) -> pl.DataFrame:
    return pl.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(6))


def evaluation(suffix: str) -> list[str]:
    return ["-m", "nnspec", "eval", "net.yaml", "--input", f"in.{suffix}", "--output", f"out.{suffix}"]


def speed(folder: Path) -> None:
    heading("CSV to CSV", "rows", "nnspec", "over polars + ONNX Runtime", "over pandas + ONNX Runtime")
    for sizes, activation, dtype, rows in JOBS:
        write_network(folder, sizes, activation, dtype)
        table(rows, sizes[0]).write_csv(folder / "in.csv")
        peers = {name: python(folder, "-c", script, dtype) for name, script in PEERS.items()}
        seconds = best_seconds({"nnspec": python(folder, *evaluation("csv"))} | peers, turns=3)
        ours = pl.read_csv(folder / "out.csv").to_numpy()
        for name in PEERS:
            np.testing.assert_allclose(ours, pl.read_csv(folder / f"{name}.csv").to_numpy(), atol=1e-4)
        row(f"{'-'.join(map(str, sizes))} {activation}, {dtype}", f"{rows:,}", *ratios(seconds))


def memory(folder: Path) -> None:
    heading("peak memory, file to file", f"{ROWS:,} rows", f"{10 * ROWS:,} rows")
    write_network(folder, [5, 3, 3, 2], "sigmoid", "float64")
    writers = {
        "csv": pl.DataFrame.write_csv,
        "parquet": pl.DataFrame.write_parquet,
        "npy": lambda frame, path: np.save(path, frame.to_numpy(order="c")),
    }
    for suffix, write in writers.items():
        peaks = []
        for rows in (ROWS, 10 * ROWS):
            write(table(rows, 5), folder / f"in.{suffix}")
            python(folder, "-c", PEAK_MEGABYTES, *evaluation(suffix))()
            peaks.append((folder / "peak").read_text(encoding="utf-8"))
            for name in ("in", "out"):
                (folder / f"{name}.{suffix}").unlink()
        row(f".{suffix}", *peaks)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        speed(Path(folder))
        if sys.platform != "win32" and shutil.disk_usage(folder).free > 3e9:
            memory(Path(folder))
