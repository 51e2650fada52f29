"""Random networks of every kind, on every back end, against the NumPy engine's bits.

    PYTHONPATH=tests python -m fuzz.differential --minutes 60 --seed 0

Each round prints a line. `--seed` with that round's seed and the same `--family` options starts from it again.
"""

import faulthandler
import itertools
import json
import pickle
import subprocess
import tempfile
import time
import traceback
import warnings
from base64 import b64decode
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
from c_exports import require, saved, selftest
from compiled_c import compiled
from conformance import second_implementation
from fuzz.families import FAMILIES
from random_networks import network, pick

import nnspec
from nnspec.compiler.lengths import filled
from nnspec.ir.steps import operations, work

_MOST_WORK = 150_000_000
"""For all rows together, so that the NumPy engine takes about a second."""
_SPECIAL = [np.inf, -np.inf, np.nan, 1e-45, -1e-39, 5e-324, 3e38, -3e38, 88.7, -745.0]


class Case:
    """A network with rows for it, and what the NumPy engine makes of them."""

    def __init__(self, family, rng, folder):
        self.family, self.rng, self.folder, self.data = family, rng, folder, FAMILIES[family](rng)
        self.net = network(self.data, engine="numpy")
        self.sized, length = self.net, pick(rng, [1, 2, 3, 5, 8, 17, 37, 66])
        with suppress(nnspec.InputError):  # Its windows or indices need another length.
            self.sized = self.net.sized(filled(shape, length) for shape in self.net.inputs.values())
        self.names = self.sized.names
        most = _MOST_WORK // sum(map(work, operations(self.sized.graph.steps)), 1)
        self.count = max(2, min(most, int(rng.integers(17, pick(rng, [70, 300])))))
        self.x = {each.key: self._rows(each) for each in self.names.inputs}
        self.targets = {
            each.key: rng.uniform(size=(self.count, *each.shape)) for each in self.names.outputs if each.loss
        }
        self.expected = self.net.trace(self.x)

    def _rows(self, given):
        """The first is plain. Others have zeros of both signs, in the same cells or not, or values at the edges."""
        rng, shape = self.rng, (self.count, *given.shape)
        if tokens := self.net.graph.tokens.get(given.name, 3 * (given.key == "keep")):
            return rng.integers(tokens, size=shape).astype(self.net.dtype)
        x = rng.normal(0, pick(rng, [1, 1, 3]), shape)
        is_zero = rng.random(pick(rng, [shape, given.shape])) < pick(rng, [0, 0, 0.5, 0.9, 0.99])
        x[1:] = np.where(is_zero, rng.choice([0.0, -0.0], shape), x)[1:]
        if rng.random() < 0.5:
            for row in x.reshape(self.count, -1)[1:][:: pick(rng, [1, 3, 11])]:
                cells = pick(rng, [rng.integers(len(row), size=rng.integers(1, 4))] * 4 + [slice(None)])
                row[cells] = pick(rng, [0.0, -0.0, *_SPECIAL])
        return x.astype(self.net.dtype)

    def some(self, count):
        """So many rows, from anywhere."""
        start = int(self.rng.integers(self.count - min(count, self.count) + 1))
        return slice(start, start + count)

    def plain(self, most):
        """The numbers of some rows without values at the edges."""
        return [row for row in range(self.count) if all(abs(x[row]).max() < 1e3 for x in self.x.values())][
            :most
        ]

    def batches(self):
        few = [int(self.rng.integers(2, 9)), int(self.rng.integers(2, 34))]
        return [self.some(count) for count in self.rng.permutation([1, 1, 1, *few, self.count])]

    def outputs(self, rows):
        return {each.key: self.expected[each.name][rows] for each in self.names.outputs}

    def trace(self, net, rows):
        """With gradients, if there is a loss."""
        targets = _part(self.targets, rows) or None
        return net.trace(_part(self.x, rows), targets, gradients=bool(targets) and not self.names.scalings)

    def record(self):
        trace = self.trace(self.net, slice(1))
        return trace if all(np.isfinite(values).all() for values in trace.values()) else None


def _part(arrays, rows):
    return {name: values[rows] for name, values in arrays.items()}


def _by_key(net, found):
    return found if isinstance(found, dict) else dict.fromkeys(net.outputs, found)


def _assert_same(found, expected, where):
    """The sign and payload of a NaN are outside the promise."""
    for name, wanted in expected.items():
        got, wanted = np.asarray(found[name]), np.asarray(wanted)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (where, name, got.shape, got.dtype)
        differs = ((got != wanted) | (np.signbit(got) != np.signbit(wanted))) & ~(
            np.isnan(got) & np.isnan(wanted)
        )
        assert not differs.any(), (
            f"{where}: {differs.sum()} of {name}'s {got.shape} differ; "
            f"{np.argwhere(differs)[0]} is {got[differs][0]!r}, not {wanted[differs][0]!r}"
        )


# A check yields what it found, what it expected, and where; or nothing, if it does not apply.


def native(case):
    """Outputs alone, where steps fuse; a few names; and all of them."""
    for threads in (1, 2):
        net, names = network(case.data, engine="native", threads=threads), list(case.expected)
        chosen = [pick(case.rng, names) for _ in range(2)]
        for rows in case.batches():
            x, where = _part(case.x, rows), f"{threads} thread(s), {rows}"
            given = x if len(x) > 1 else next(iter(x.values()))
            yield _by_key(net, net(given)), case.outputs(rows), f"call, {where}"
            if case.rng.random() < 0.3:
                found = net.trace(given, names=pick(case.rng, [None, chosen]))
                yield found, {name: case.expected[name][rows] for name in found}, f"trace, {where}"


def gradients(case):
    if not case.targets or case.names.scalings:
        return
    net = network(case.data, engine="native", threads=pick(case.rng, [1, 2]))
    for rows in (case.some(1), case.some(pick(case.rng, [2, 3, 5, case.count // 2]))):
        yield case.trace(net, rows), case.trace(case.net, rows), rows


def training(case):
    """The native engine then reads weights that change between calls."""
    if not case.targets or case.names.scalings or not case.names.parameters or case.rng.random() < 0.7:
        return
    rows, batch = case.plain(min(20, case.count // 4 + 1)), pick(case.rng, [1, 3, 16])

    def trained(net):
        try:
            return net.train(
                _part(case.x, rows), _part(case.targets, rows), epochs=2, batch=batch, rate=1e-4
            ).weights
        except nnspec.NnspecError as error:
            return {str(error): 0}

    yield trained(network(case.data, engine="native")), trained(case.net), f"batches of {batch}"


def stream(case):
    """Frame by frame, against the sequence so far."""
    if not case.net.spec.has_free_lengths:
        return
    net, rows = (
        network(case.data, engine=pick(case.rng, ["numpy", "native"])),
        case.some(pick(case.rng, [1, 3])),
    )
    try:
        take = net.stream()
    except nnspec.InputError:
        return

    def at(arrays, shapes, steps):
        return {key: a[:, *(slice(None) if n else steps for n in shapes[key])] for key, a in arrays.items()}

    x, key = _part(case.x, rows), next(key for key, shape in net.inputs.items() if None in shape)
    length = x[key].shape[1 + net.inputs[key].index(None)]
    for step in range(length):
        found = _by_key(net, take(at(x, net.inputs, step)))
        whole = at(case.outputs(rows), net.outputs, step)
        if step < length - 1 and not all(None in shape for shape in net.outputs.values()):
            whole = at(_by_key(net, case.net(at(x, net.inputs, slice(step + 1)))), net.outputs, step)
        # A batch of one token is also one frame, whose results have no rows.
        found = {key: a.reshape(whole[key].shape) for key, a in found.items()}
        yield found, whole, f"step {step} of {rows}"


def second(case):
    """The implementation that was written from the manual, which is slow."""
    if case.family not in ("small", "integers"):
        return
    x = case.x["input"][rows := case.plain(3)]
    if case.family == "integers":
        expected = second_implementation.trace(case.data, x)
    else:
        expected = second_implementation.trace(case.data, x, case.targets["output"][rows].astype(x.dtype))
    yield case.trace(case.net, rows), expected, rows


def _is_small(case):
    return (
        sum(values.size for values in (*case.net.weights.values(), *_part(case.expected, 0).values()))
        < 200_000
    )


def files(case):
    path = case.folder / f"net.{pick(case.rng, ['yaml', 'json', 'npz']) if _is_small(case) else 'npz'}"
    case.net.save(path, record=(record := case.record()), explicit=bool(case.rng.integers(2)))
    again, rows = pickle.loads(pickle.dumps(nnspec.load(path, engine="numpy"))), case.some(2)
    assert again.fingerprint == case.net.fingerprint, path.name
    assert record is None or again.verify(), again.verify()
    yield again.trace(_part(case.x, rows)), _part(case.expected, rows), path.name


def c(case):
    """The loops on any rows, or else the whole export by its self-test, which has gradients and streams."""
    if not _is_small(case) or case.rng.random() < 0.5:
        return
    flags = pick(case.rng, [["-O0"], ["-O1"], ["-O2", "-march=native"]])
    if case.rng.random() < 0.4 and (record := case.record()):
        yield (
            {"status": selftest(saved(case.net, case.folder, record=record), "gcc", *flags)},
            {"status": 0},
            flags,
        )
        return
    inputs, outputs = (tuple(each.name for each in ends) for ends in (case.names.inputs, case.names.outputs))
    (run,) = compiled([case.sized.runner(inputs, outputs).program], case.folder, "-ffp-contract=off", *flags)
    expected = _part(case.expected, case.some(8))
    yield run(expected), {name: expected[name] for name in outputs}, flags


def javascript(case):
    """It takes finite rows only."""
    if case.rng.random() < 0.5 or not (record := case.record()):
        return
    require("node")
    case.net.save(module := case.folder / "net.mjs", record=record)
    flat = np.hstack([x.reshape(case.count, -1) for x in case.x.values()])
    rows = np.flatnonzero(np.isfinite(flat).all(1))[:3]
    script = f"""import {{ trace }} from "{module.as_uri()}";
        const encode = (_, a) => a.buffer ? Buffer.from(a.slice().buffer).toString("base64") : a;
        console.log(JSON.stringify({json.dumps(flat[rows].tolist())}.map(trace), encode));"""
    printed = subprocess.check_output(["node", "--input-type=module"], input=script, encoding="utf-8")
    for row, trace in zip(rows, json.loads(printed), strict=True):
        expected = {name: values[row].ravel() for name, values in case.expected.items()}
        found = {name: np.frombuffer(b64decode(trace[name]), a.dtype) for name, a in expected.items()}
        yield found, expected, f"row {row}"


CHECKS = {
    check.__name__: check for check in (native, gradients, training, stream, second, files, c, javascript)
}


def one_round(seed, family, checks=tuple(CHECKS)):
    """The names of the checks that applied."""
    with tempfile.TemporaryDirectory() as folder:
        case, applied = Case(family, np.random.default_rng(seed), Path(folder)), {}
        for name in checks:
            # So that it fails alone as it did with the others.
            case.rng = np.random.default_rng([seed, *name.encode()])
            for found, expected, where in CHECKS[name](case):
                _assert_same(found, expected, f"{name}, {where}")
                applied[name] = None
    return list(applied)


@click.command(help=__doc__)
@click.option("--minutes", default=1.0, help="With 0, one round.")
@click.option("--seed", default=0)
@click.option(
    "--family", "families", type=click.Choice(list(FAMILIES)), multiple=True, default=list(FAMILIES)
)
@click.option("--check", "checks", type=click.Choice(list(CHECKS)), multiple=True, default=list(CHECKS))
def main(minutes, seed, families, checks):
    faulthandler.enable()
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", nnspec.NnspecWarning)
    end, passed, failed = time.monotonic() + 60 * minutes, Counter(), []
    for number in itertools.count(seed):
        print(number, family := families[number % len(families)], end=": ", flush=True)
        try:
            passed.update(applied := one_round(number, family, checks))
            print(*applied)
        except Exception:
            failed.append(number)
            print(f"FAILED; repeat it with --minutes 0 --seed {number} --family {family}")
            print(traceback.format_exc(-4))
        if time.monotonic() > end:
            break
    print(f"{number + 1 - seed} networks; passed: {dict(passed)}; failed: {failed}")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
