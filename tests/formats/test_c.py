"""The C export, compiled and run."""

import platform
import re
import subprocess

import numpy as np
import pytest
from boards import on_avr
from c_exports import CROSS, FOR_ARM, build, require, run, saved, selftest
from random_networks import (
    ACTIVATIONS,
    KINDS,
    TAME_ACTIVATIONS,
    network,
    random_rows,
    random_spec,
    random_targets,
)

import nnspec
from nnspec.backends.source.c.text import literals
from nnspec.exporters.c import is_generated
from nnspec.formats.examples import examples

IS_X86 = platform.machine() == "x86_64"
FAST = ["-O2", "-march=native"] if IS_X86 else ["-O2"]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", examples())
def test_examples(name, compiler, tmp_path):
    assert selftest(saved(nnspec.load(f"example:{name}"), tmp_path), compiler, "-std=c99") == 0


@pytest.mark.parametrize("kinds", [KINDS[start::3] for start in range(3)], ids="+".join)
def test_every_kind_with_its_gradients(kinds, tmp_path):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        net = network(random_spec(rng, kinds, depth=10, widest=4))
        trace = net.trace(random_rows(rng, net, 3), random_targets(rng, net, 3), gradients=True)
        assert selftest(saved(net, tmp_path, record=trace)) == 0


def everything(dtype):
    """Wide sums in a convolution and a dense layer, square roots, and every activation side by side."""
    branches = [
        {"type": "activation", "name": name, "activation": name, "from": "norm"} for name in ACTIVATIONS
    ]
    layers = [
        {"type": "conv", "filters": 4, "kernel": 3, "groups": 2, "padding": 1},
        {"type": "flatten"},
        {"units": 20},
        {"type": "layernorm", "name": "norm", "gamma": {"type": "normal", "std": 5}},
        *branches,
        {"type": "concat", "from": list(ACTIVATIONS)},
    ]
    return network({"seed": 1, "dtype": dtype, "input": [4, 8, 8], "layers": layers, "loss": "mse"})


@pytest.mark.parametrize(
    ("dtype", "command"),
    [
        ("float32", ["gcc", *FAST]),
        ("float64", ["gcc", *FAST, "-O3", "-ffp-contract=fast"]),
        ("float32", ["clang", *FAST, "-ffp-contract=fast"]),
        ("float64", ["clang", *FAST, "-std=c11"]),
        ("float64", [CROSS, "-O2"]),
    ],
    ids=str,
)
def test_optimizers_keep_the_bits(dtype, command, tmp_path):
    net, rng = everything(dtype), np.random.default_rng(0)
    names = ["input", "target", "output", "loss", "conv1.weights.grad"]
    trace = net.trace(random_rows(rng, net, 8), random_targets(rng, net, 8), gradients=True, names=names)
    assert selftest(saved(net, tmp_path, record=trace), *command) == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_square_root_is_that_of_ieee_754(dtype, tmp_path):
    path = saved(network({"dtype": dtype, "input": 2, "layers": [{"type": "layernorm"}]}), tmp_path)
    (test := tmp_path / "roots.c").write_text(
        f"""#include <math.h>
        #include "{path.name}"
        int main(void) {{
            uint64_t state = 1;
            for (long i = 0; i < 200000; i++) {{
                state = state * 6364136223846793005u + 1442695040888963407u;
                const nn_real x = i ? nn_from_bits((nn_bits)(state >> i % 64)) : INFINITY;
                const nn_real own = nn_sqrt(x), right = (nn_real)sqrt(x);
                if (nn_to_bits(own) != nn_to_bits(right) && (own == own || right == right)) return 1;
            }}
            return 0;
        }}\n""",
        encoding="utf-8",
    )
    assert build("gcc", "-O1", test, "-o", tmp_path / "roots.exe", "-lm").returncode == 0
    assert subprocess.run([tmp_path / "roots.exe"]).returncode == 0


def test_a_float32_literal_is_never_a_tie():
    # This text reads as the float32 below by way of a double, and as its neighbour when read directly.
    value = np.array([float("7.038531e-26")], np.float32)
    assert literals(value) == [f"{float(value[0])!r}f"]
    assert literals(np.array([0.1, 3, -0.0], np.float32)) == ["0.1f", "3.0f", "-0.0f"]


@pytest.mark.parametrize("record", [None, {}, "exact"], ids=["tolerance", "none", "exact"])
def test_the_selftest_notices_the_last_bits_of_a_weight(record, tmp_path):
    net = nnspec.load("example:mazur")
    path = saved(net, tmp_path, record=net.trace([1, 2]) if record == "exact" else record)
    path.write_text(path.read_text("utf-8").replace("0.55,", "0.55000000000001,", 1), "utf-8")
    assert selftest(path) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["dense1.pre", "output", "loss", "dense1.bias.grad"])
def test_the_selftest_notices_one_ulp_in_the_record(name, dtype, tmp_path):
    layers = [{"units": 2, "activation": "tanh"}]
    net = network({"seed": 1, "dtype": dtype, "input": 2, "layers": layers, "loss": "mse"})
    trace = net.trace([[1, 2], [3, 4]], [[0, 1], [1, 0]], gradients=True)
    record = {key: np.array(trace[key]) for key in ("input", "target", name)}
    record[name].flat[-1] = np.nextafter(record[name].flat[-1], net.dtype.type(9))
    assert selftest(saved(net, tmp_path, record=record)) == 1


@pytest.mark.parametrize(("loss", "status"), [(0.2984, 0), (0.2986, 1)])
def test_the_records_tolerance_holds(loss, status, tmp_path):
    record = {"tolerance": 1e-4, "input": [[0.05, 0.1]], "target": [[0.01, 0.99]], "loss": loss}
    assert selftest(saved(nnspec.load("example:mazur"), tmp_path, record=record)) == status


@pytest.mark.parametrize("flag", ["-ffast-math", "-ffinite-math-only", *["-mfpmath=387"] * IS_X86])
def test_flags_that_change_the_bits_are_refused(flag, tmp_path):
    built = build("gcc", flag, "-fsyntax-only", saved(nnspec.load("example:xor"), tmp_path))
    assert built.returncode and "would change the results" in built.stderr


def delicate(folder):
    """An export whose record shows a fused sum, a division by way of a reciprocal, and the sign of a zero."""
    branches = [{"type": "activation", "name": name, "activation": name} for name in TAME_ACTIVATIONS]
    branches += [{"type": "layernorm", "name": "norm"}, {"name": "sums", "units": 8}]
    layers = [branch | {"from": "input"} for branch in branches]
    layers.append({"type": "concat", "from": [branch["name"] for branch in branches]})
    net = network({"seed": 1, "dtype": "float32", "input": 21, "layers": layers, "loss": "mse"})
    x = np.array(
        [[0.0, -0.0, 1e-40, -1e-44, 88, -1e9, *range(15)], *np.random.default_rng(0).normal(0, 3, (6, 21))]
    )
    names = ["input", "target", "output", "input.grad"]
    return saved(
        net, folder, record=net.trace(x, np.ones((7, *net.output_shape)), gradients=True, names=names)
    )


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(
    "flag",
    [
        "-funsafe-math-optimizations",
        "-freciprocal-math",
        "-fno-signed-zeros",
        "-fno-honor-nans",
        "-fno-honor-infinities",
        "-fdenormal-fp-math=preserve-sign",
    ],
)
def test_liberties_that_no_macro_shows_keep_the_bits_or_are_refused(flag, level, tmp_path):
    path = delicate(tmp_path)
    built = build("clang", level, flag, "-DNNSPEC_SELFTEST", path, "-o", tmp_path / "net.exe")
    if built.returncode:
        assert "would change the results" in built.stderr
    else:
        assert subprocess.run([tmp_path / "net.exe"]).returncode == 0


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["clang", "clang-19"])
def test_clang_does_not_fuse_on_aarch64(compiler, level, tmp_path):
    require(CROSS)
    assert selftest(delicate(tmp_path), compiler, FOR_ARM, level, "-ffp-contract=fast") == 0


@pytest.mark.parametrize(("change", "verdict"), [(0, "ok: "), (1e-6, "FAILED: ")])
def test_the_verdict_is_true_where_double_has_32_bits(change, verdict, tmp_path):
    layers = [
        {"units": 3, "activation": "gelu"},
        {"type": "layernorm"},
        {"units": 2, "activation": "softmax"},
    ]
    net = network({"seed": 1, "dtype": "float32", "input": 2, "layers": layers, "loss": "mse"})
    record = dict(net.trace(*np.random.default_rng(0).random((2, 12, 2)), gradients=True))
    path = saved(net, tmp_path, record=record | {"dense1.pre": record["dense1.pre"] + np.float32(change)})
    printed = on_avr("atmega1284p", path, "-DNNSPEC_SELFTEST")
    assert verdict in printed and "loss is left out" in printed


@pytest.mark.parametrize("compiler", ["gcc", "clang", CROSS])
def test_a_caller_built_with_fast_math_gets_the_same_bits_and_keeps_its_mode(compiler, tmp_path):
    data = {"dtype": "float32", "input": 2, "layers": [{"weights": [[1e-20, 0]]}]}
    path = saved(network(data), tmp_path)
    assert build(compiler, "-O2", "-c", path, "-o", tmp_path / "net.o").returncode == 0
    (caller := tmp_path / "caller.c").write_text(
        """#include <stdio.h>
        #define NNSPEC_DECLARE_ONLY
        #include "net.c"
        int main(void) {
            volatile float tiny = 1e-20f, before = tiny * tiny, after;
            float input[] = {1e-20f, 0}, work[NET_WORK];
            union { float real; unsigned bits; } output;
            net_run(input, &output.real, work);
            after = tiny * tiny;
            printf("%u", output.bits);
            return (before == 0) != (after == 0);
        }\n""",
        encoding="utf-8",
    )
    done = run(caller, compiler, "-ffast-math", tmp_path / "net.o")
    assert (done.returncode, int(done.stdout)) == (0, np.square(np.float32(1e-20)).view(np.uint32))


def test_a_program_links_it_without_any_library(tmp_path):
    net = everything("float32")
    path, x = saved(net, tmp_path), np.arange(256, dtype=np.float32) / 256
    (caller := tmp_path / "caller.c").write_text(
        """#include <stdio.h>
        #define NNSPEC_DECLARE_ONLY
        #include "net.c"
        int main(void) {
            float input[NET_INPUTS], output[NET_OUTPUTS], work[NET_WORK];
            for (int i = 0; i < NET_WORK; i++) work[i] = 1e30f;
            for (int i = 0; i < NET_INPUTS; i++) input[i] = i / 256.0f;
            net_run(input, output, work);
            for (int i = 0; i < NET_OUTPUTS; i++) printf("%.9g ", output[i]);
        }\n""",
        encoding="utf-8",
    )
    assert np.array(run(caller, "gcc", path).stdout.split(), np.float32).tobytes() == net(x).tobytes()


def test_a_resnet_8_works_in_the_room_of_three_maps(tmp_path):
    """MLPerf Tiny's image classifier, whose first block needs three maps of 16×32×32 at once."""

    def conv(filters, stride=1, **more):
        return {"type": "conv", "filters": filters, "kernel": 3, "stride": stride, "padding": "same"} | more

    norm = {"type": "batchnorm", "activation": "relu", "variance": 2}
    layers = [conv(16), norm | {"name": "block0"}]
    for i, (filters, stride) in enumerate([(16, 1), (32, 2), (64, 2)]):
        layers += [conv(filters, stride), norm, conv(filters), {"type": "batchnorm", "name": f"long{i}"}]
        short = f"short{i}" if i else "block0"
        layers += [conv(filters, stride, kernel=1, name=short) | {"from": f"block{i}"}] * bool(i)
        layers += [
            {"type": "add", "name": f"block{i + 1}", "from": [short, f"long{i}"], "activation": "relu"}
        ]
    layers += [{"type": "avg_pool"}, {"type": "flatten"}, {"units": 10, "activation": "softmax"}]
    path = saved(network({"seed": 1, "dtype": "float32", "input": [3, 32, 32], "layers": layers}), tmp_path)
    assert 4 * int(re.search(r"#define NET_WORK (\d+)", path.read_text("utf-8"))[1]) <= 200_000
    assert selftest(path, "gcc", "-O1") == 0


def test_any_names_stay_text(tmp_path):
    hostile = "*/ int x; /* <script> %s ??/\n#error \\\n\u202e **// \\"
    names = ["int", "a-b", "a_b", "層", "隠", "1", "_", "nn", "layer", "test", "main", "é" * 90]
    layers = [{"name": name, "units": 2, "activation": "relu"} for name in names]
    data = {
        "name": hostile,
        "description": hostile * 40,
        "input": {"names": [hostile, "/"]},
        "layers": layers,
    }
    path = saved(network(data | {"seed": 1}), tmp_path)
    assert selftest(path, "gcc", "-std=c99") == 0
    assert "<script> %s" in path.read_text("utf-8") and "/* 層: dense" in path.read_text("utf-8")


def test_only_an_untouched_export_is_overwritten_without_force(cli, tmp_path):
    path = saved(nnspec.load("example:mazur"), tmp_path)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    cli("convert", "example:xor", path)
    assert is_generated(path)
    for text in (path.read_bytes().replace(b"xor_run", b"mine"), b"int main(void) {}\n"):
        path.write_bytes(text)
        cli("convert", "example:xor", path, status=2)
        assert path.read_bytes() == text
