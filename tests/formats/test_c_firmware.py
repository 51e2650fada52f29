"""The C export as firmware takes it: integers alone, little RAM, a header, and compilers of all sorts."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from boards import on_avr, on_cortex_m, simulated
from c_exports import build, called, require, run, saved, selftest
from random_networks import ACTIVATIONS, network

import nnspec
from nnspec.exporters.c import footprint

SANITIZED = ["-std=c99", "-fsanitize=undefined,address,float-cast-overflow", "-fno-sanitize-recover=all"]


def how(scale=0.05, zero_point=-7, **more):
    return {"quantized": {"scale": scale, "zero_point": zero_point, **more}}


def weighted(rng, *shape, **more):
    scales = rng.uniform(0.005, 0.01, shape[0]) / np.sqrt(np.prod(shape[1:]))
    values = {"weights": rng.integers(-127, 128, shape), "bias": rng.integers(-999, 999, shape[0])}
    return {"type": "conv" if shape[2:] else "dense", "weight_scale": scales} | values | how() | more


def classifier(rounding="tflite_micro", channels=4, side=6):
    """From bytes of a picture to probabilities, by way of a residual block."""
    rng = np.random.default_rng(0)
    layers = [
        {"type": "quantize"} | how(0.02, -128),
        weighted(rng, channels, 1, 3, 3, name="stem", padding=1, activation="relu"),
        weighted(rng, channels, 1, 3, 3, padding=1, groups=channels),
        weighted(rng, channels, channels, 3, 3, name="long", padding=1),
        {"type": "add", "from": ["stem", "long"]} | how(0.06, 3),
        {"type": "activation", "activation": "gelu"} | how(0.03, -90),
        {"type": "max_pool", "size": 3, "stride": 2, "padding": 1},
        {"type": "avg_pool", "size": 2, "padding": 1},
        {"type": "reduce", "by": "mean", "axes": [1, 2]} | how(0.02, -100),
        weighted(rng, 5, channels),
        {"type": "activation", "activation": "softmax"},
    ]
    picture = {"shape": [1, side, side]} | how(0.02, 0, dtype="uint8")
    return network({"dtype": "float32", "rounding": rounding, "input": picture, "layers": layers})


def recorded(net, folder, rows=2):
    x = np.random.default_rng(1).integers(0, 256, (rows, *net.input_shape))
    return saved(net, folder, record=net.trace(x))


def mixed():
    """Reals at both ends, and integers between."""
    layers = [{"units": 6, "activation": "relu"}, {"units": 3, "activation": "softmax"}]
    net = network({"seed": 1, "dtype": "float32", "input": 4, "layers": layers})
    return net.quantize(np.random.default_rng(0).normal(size=(20, 4)))


def reals():
    branches = [
        {"type": "activation", "name": name, "activation": name, "from": "norm"} for name in ACTIVATIONS
    ]
    layers = [
        {"units": 20},
        {"type": "layernorm", "name": "norm"},
        *branches,
        {"type": "formula", "name": "new", "formula": "sin(norm) / class", "parameters": {"class": 3}},
        {"type": "concat", "from": [*ACTIVATIONS, "new"]},
    ]
    return network({"seed": 1, "dtype": "float32", "input": 3, "layers": layers})


@pytest.mark.parametrize("rounding", ["tflite_micro", "litert_reference", "litert", "onnx"])
def test_every_value_of_an_integer_network_without_undefined_behaviour(rounding, tmp_path):
    assert selftest(recorded(classifier(rounding), tmp_path), "gcc", *SANITIZED) == 0


@pytest.mark.parametrize("has_record", [False, True])
def test_an_integer_network_has_no_floating_point(has_record, tmp_path):
    path = (recorded if has_record else saved)(classifier(side=20), tmp_path)
    code = re.sub(r"/\*.*?\*/", "", path.read_text("ascii"), flags=re.DOTALL)
    assert not re.findall(r"float|double|nn_real|math\.h|\b\d+(?:\.\d|e[-+]?\d)", code)
    assert "void net_run(const uint8_t *input, int8_t *output, net_work *work);" in code
    assert selftest(path, "gcc", "-mgeneral-regs-only") == 0


def test_reals_at_both_ends(tmp_path):
    net, x = mixed(), [[0.5, -1, 2, 0], [1e30, -1e30, 1e-40, 3]]
    assert selftest(saved(net, tmp_path, record=net.trace(x)), "gcc", *SANITIZED) == 0


@pytest.mark.parametrize(("change", "tolerance", "status"), [(1, None, 1), (0.4, 0.5, 0), (0.4, 1e-3, 1)])
@pytest.mark.parametrize("name", ["stem.sum", "output"])
def test_the_selftest_judges_integers_as_verify_does(name, change, tolerance, status, tmp_path):
    net = classifier()
    trace = net.trace(np.zeros(net.input_shape))
    record = {"input": trace["input"], name: trace[name].astype(float)}
    record[name].flat[abs(trace[name]).argmin()] += change
    path = saved(net, tmp_path, record=record | ({"tolerance": tolerance} if tolerance else {}))
    assert selftest(path) == status and "double" not in path.read_text("ascii")


def test_integers_stream_without_floating_point(tmp_path):
    layers = [weighted(np.random.default_rng(0), 2, 3)]
    net = network({"rounding": "litert", "input": {"shape": [None, 3]} | how(), "layers": layers})
    assert selftest(saved(net, tmp_path), "gcc", "-mgeneral-regs-only") == 0


def test_a_stream_with_a_real_state_and_integer_layers(tmp_path):
    whole = weighted(np.random.default_rng(0), 2, 3)
    layers = [{"type": "gru", "units": 3}, {"type": "quantize"} | how(), whole, {"type": "dequantize"}]
    net = network({"seed": 1, "rounding": "litert", "input": [None, 2], "layers": layers})
    path = saved(net, tmp_path, record=net.trace(np.ones((5, 2))))
    assert "net_step_work *work" in path.read_text("ascii") and selftest(path, "gcc", *SANITIZED) == 0


def test_the_footprint_is_what_the_compiler_lays_out(tmp_path):
    net = classifier(channels=16, side=32)
    path = saved(net, tmp_path)
    (work,) = map(int, called(path, 'printf("%d", (int)sizeof(net_work));'))
    assert (
        3 * 16 * 32 * 32 <= work < 3 * 16 * 32 * 32 + 500
    )  # Three maps of bytes: no sums, and no padded copy.
    assert build("gcc", "-c", path, "-o", tmp_path / "net.o").returncode == 0
    symbols = subprocess.run(["nm", "-S", tmp_path / "net.o"], capture_output=True, encoding="utf-8").stdout
    constants = sum(int(size, 16) for size in re.findall(r"(\w+) r \w+", symbols))
    assert footprint(net) == (work + 32 * 32 + 5, constants)


@pytest.mark.parametrize(
    ("shape", "layer", "line"),
    [
        (3, {"units": 2}, "C export      56 bytes of RAM, and 64 of flash"),
        ([None, 3], {"units": 2}, "C export      64 bytes of RAM, and 64 of flash"),
        ([None, 3], {"type": "attention"}, None),
    ],
)
def test_info_gives_the_footprint_where_there_is_an_export(shape, layer, line):
    text = network({"seed": 1, "input": shape, "layers": [layer]}).info()
    assert line in text if line else "C export" not in text


@pytest.mark.parametrize("depth", [1, 2])
def test_the_output_may_be_the_array_of_the_input(depth, tmp_path):
    net = network({"seed": 1, "input": 3, "layers": [{"units": 3}] * depth})
    body = """double x[] = {1, 2, 3}, work[NET_WORK];
        net_run(x, x, work);
        printf("%.17g %.17g %.17g", x[0], x[1], x[2]);"""
    assert list(map(float, called(saved(net, tmp_path), body))) == net([1, 2, 3]).tolist()


def test_two_named_networks_link_with_cpp_through_their_headers(cli, tmp_path):
    classifier().save(tmp_path / "eye.yaml")
    for source, name, seed in (("example:seeded_sigmoid", "test", 5), (tmp_path / "eye.yaml", "my eye", 0)):
        for suffix in "ch":
            cli("convert", source, tmp_path / f"{name}.{suffix}", "--name", name, "--seed", seed)
        assert build("gcc", "-c", tmp_path / f"{name}.c", "-o", tmp_path / f"{name}.o").returncode == 0
    (main := tmp_path / "main.cpp").write_text(
        """#include <stdio.h>
        #include "test.h"
        #include "my eye.h"
        #include "my eye.h"
        static double x[TEST_INPUTS], y[TEST_OUTPUTS], work[TEST_WORK];
        static uint8_t picture[MY_EYE_INPUTS];
        static int8_t scores[MY_EYE_OUTPUTS];
        static my_eye_work room;
        int main() {
            test_run(x, y, work);
            my_eye_run(picture, scores, &room);
            printf("%.17g %d", y[0], scores[0]);
        }\n""",
        encoding="utf-8",
    )
    printed = run(main, "g++", tmp_path / "test.o", tmp_path / "my eye.o").stdout.split()
    nets = nnspec.load("example:seeded_sigmoid", seed=5), classifier()
    assert list(map(float, printed)) == [net(np.zeros(net.input_shape))[0] for net in nets]


def test_a_header_of_other_sizes_clashes_with_the_source(tmp_path):
    path = saved(classifier(), tmp_path)
    for side, fits in ((6, True), (7, False)):
        classifier(side=side).save(tmp_path / "net.h")
        assert (build("gcc", "-fsyntax-only", "-include", tmp_path / "net.h", path).returncode == 0) == fits


def test_a_name_is_that_of_any_saved_network(tmp_path):
    nnspec.load("example:xor").save(tmp_path / "net.yaml", name="either")
    assert nnspec.load(tmp_path / "net.yaml").spec.name == "either"
    with pytest.raises(nnspec.InputError, match="a name is some text"):
        nnspec.load("example:xor").save(tmp_path / "net.c", name=" ")


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("make", [classifier, reals])
def test_as_cpp(make, compiler, tmp_path):
    assert selftest(saved(make(), tmp_path), compiler, "-xc++", "-std=c++11") == 0


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("make", [classifier, mixed, reals])
def test_in_the_dialect_of_msvc(make, language, tmp_path):
    """Clang stands in for it, with its own name hidden so that it takes the same branches."""
    target = ["--target=x86_64-pc-windows-msvc", "-fms-compatibility", "-ffreestanding", "-U__clang__"]
    strict = [
        "-Wconversion",
        "-Wvla",
        "-Drestrict=@",
        "-Wno-language-extension-token",
        "-Wno-unknown-pragmas",
    ]
    path = saved(make(), tmp_path)
    built = build("clang", f"-x{language}", *target, *strict, "-fsyntax-only", path)
    assert built.returncode == 0 and path.read_bytes().isascii(), built.stderr


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_on_cortex_m(core, tmp_path):
    assert on_cortex_m(core, recorded(classifier(), tmp_path), "-O2", "-DNNSPEC_SELFTEST").startswith("ok: ")


@pytest.mark.parametrize("language", [[], ["-xc++", "-std=c++11"]], ids=["C", "C++"])
def test_on_avr_where_an_int_has_16_bits(language, tmp_path):
    path = recorded(classifier(), tmp_path, rows=1)
    assert "ok: " in on_avr("atmega1284p", path, *language, "-DNNSPEC_SELFTEST")


def test_weights_beyond_the_reach_of_an_avr_pointer(tmp_path):
    rng = np.random.default_rng(0)
    layers = [weighted(rng, 160 + n, 159 + n) for n in range(4)]
    net = network({"rounding": "tflite_micro", "input": {"shape": 159} | how(), "layers": layers})
    path = saved(net, tmp_path, record=net.trace(rng.integers(-128, 128, 159), names=["input", "output"]))
    assert "ok: " in on_avr("atmega1284p", path, "-DNNSPEC_SELFTEST")


def test_as_a_sketch_with_more_weights_than_an_uno_has_ram(tmp_path):
    require("arduino-builder")
    require("simavr")
    net = classifier(channels=16, side=4)
    (sketch := tmp_path / "sketch").mkdir()
    (built := tmp_path / "built").mkdir()
    net.save(sketch / "net.c")
    net.save(sketch / "net.h")
    (sketch / "sketch.ino").write_text(
        """#include <avr/sleep.h>
        #include "net.h"
        uint8_t input[NET_INPUTS];
        int8_t output[NET_OUTPUTS];
        net_work work;
        void setup() {
            for (int i = 0; i < NET_INPUTS; i++) input[i] = 16 * i;
            net_run(input, output, &work);
            Serial.begin(115200);
            for (int i = 0; i < NET_OUTPUTS; i++) Serial.println(output[i]);
            Serial.flush();
        }
        void loop() { cli(); sleep_mode(); }\n""",
        encoding="utf-8",
    )
    homes = [Path("/usr/share/arduino/hardware"), Path("/usr/share/arduino-builder")]
    # Debian's core for the board uses a macro that its compiler defines only for C.
    options = ["-fqbn=arduino:avr:uno", "-tools=/usr/bin", "-prefs=compiler.cpp.extra_flags=-DDECIMAL_DIG=9"]
    options += [f"-build-path={built}", *(f"-hardware={home}" for home in homes)]
    done = subprocess.run(["arduino-builder", *options, sketch / "sketch.ino"], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert footprint(net).flash > 2048
    printed = re.findall(r"^-?\d+", simulated("atmega328p", built / "sketch.ino.elf"), re.MULTILINE)
    assert list(map(int, printed)) == net(16 * np.arange(16).reshape(1, 4, 4)).tolist()


def test_gcc_drops_no_layer(tmp_path):
    """Left to itself, GCC 12 takes this convolution's stores for stores to null, and leaves the call out."""
    conv = {"type": "conv", "filters": 3, "kernel": 2, "stride": 2, "activation": "gelu"}
    x = np.random.default_rng(0).normal(size=(9, 27, 6))
    net = network({"seed": 1, "input": list(x.shape), "layers": [conv]}).quantize(x, rounding="onnx")
    assert selftest(saved(net, tmp_path, record=net.trace(x)), "gcc", "-O2", "-fno-inline") == 0
