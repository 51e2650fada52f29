"""File to file, whole process: `nnspec eval` against the scripts that people write for the same job."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import nnspec

ROWS = 2_000_000
REPEATS = 5
NETWORKS = {
    "5-3-3-2 sigmoid, float32": ([5, 3, 3, 2], "sigmoid", "float32"),
    "5-3-3-2 sigmoid, float64": ([5, 3, 3, 2], "sigmoid", "float64"),
    "17-64-64-6 tanh, float32": ([17, 64, 64, 6], "tanh", "float32"),
}

PEERS = {
    "polars": """
import sys, onnxruntime, polars as pl
model, source, results, dtype = sys.argv[1:]
x = pl.read_csv(source).to_numpy(order="c").astype(dtype, copy=False)
pl.DataFrame(onnxruntime.InferenceSession(model).run(["output"], {"input": x})[0]).write_csv(results)
""",
    "pandas": """
import sys, onnxruntime, pandas as pd
model, source, results, dtype = sys.argv[1:]
x = pd.read_csv(source).to_numpy(dtype)
pd.DataFrame(onnxruntime.InferenceSession(model).run(["output"], {"input": x})[0]).to_csv(results, index=False)
""",
}

# A child's peak starts at its parent's, so a small process starts the one that is measured.
PEAK_MEGABYTES = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""


def write_network(folder: Path, sizes: list[int], activation: str, dtype: str) -> None:
    layers = "".join(f"  - {{units: {units}, activation: {activation}}}\n" for units in sizes[1:])
    spec = f"seed: 1\ndtype: {dtype}\ninput: {sizes[0]}\nlayers:\n{layers}"
    (folder / "net.yaml").write_text(spec, encoding="utf-8")
    nnspec.loads(spec).save(folder / "net.onnx")


def table(rows: int, columns: int) -> pl.DataFrame:
    return pl.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(6))


def eval_command(source: str, results: str) -> list[str]:
    return [sys.executable, "-m", "nnspec", "eval", "net.yaml", "--input", source, "--output", results]


def best_seconds(commands: dict[str, list[str]], folder: Path) -> dict[str, float]:
    """The commands take turns, so that a busy moment of the machine falls on all of them."""
    best = dict.fromkeys(commands, float("inf"))
    for turn in range(REPEATS):
        for name, command in commands.items():
            if turn < 2 or name != "pandas":
                start = time.perf_counter()
                subprocess.run(command, cwd=folder, check=True)
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def speed(folder: Path) -> None:
    print(f"| CSV to CSV, {ROWS:,} rows | nnspec | over polars + ONNX Runtime | over pandas + ONNX Runtime |")
    print("|---|---|---|---|")
    for title, (sizes, activation, dtype) in NETWORKS.items():
        write_network(folder, sizes, activation, dtype)
        table(ROWS, sizes[0]).write_csv(folder / "in.csv")
        commands = {"nnspec": eval_command("in.csv", "nnspec.csv")} | {
            name: [sys.executable, "-c", script, "net.onnx", "in.csv", f"{name}.csv", dtype]
            for name, script in PEERS.items()
        }
        seconds = best_seconds(commands, folder)
        ours = pl.read_csv(folder / "nnspec.csv").to_numpy()
        for name in PEERS:
            np.testing.assert_allclose(ours, pl.read_csv(folder / f"{name}.csv").to_numpy(), atol=1e-5)
        ratios = " | ".join(f"{seconds[name] / seconds['nnspec']:.2f}x" for name in PEERS)
        print(f"| {title} | {seconds['nnspec']:.2f} s | {ratios} |", flush=True)


def memory(folder: Path) -> None:
    print(f"\n| peak memory, file to file | {ROWS:,} rows | {10 * ROWS:,} rows |\n|---|---|---|")
    write_network(folder, *NETWORKS["5-3-3-2 sigmoid, float64"])
    writers = {"csv": pl.DataFrame.write_csv, "parquet": pl.DataFrame.write_parquet, "npy": None}
    for suffix, write in writers.items():
        peaks = []
        for rows in (ROWS, 10 * ROWS):
            source = folder / f"in.{suffix}"
            write(table(rows, 5), source) if write else np.save(source, table(rows, 5).to_numpy(order="c"))
            command = [sys.executable, "-c", PEAK_MEGABYTES, *eval_command(source.name, f"out.{suffix}")]
            peaks.append(float(subprocess.check_output(command, cwd=folder)))
            source.unlink()
            (folder / f"out.{suffix}").unlink()
        print(f"| .{suffix} | {peaks[0]:.0f} MB | {peaks[1]:.0f} MB |", flush=True)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        speed(Path(folder))
        if sys.platform != "win32" and shutil.disk_usage(folder).free > 3e9:
            memory(Path(folder))


if __name__ == "__main__":
    run()
