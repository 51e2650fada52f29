"""Recurrent layers, embeddings and attention from ONNX files, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import Graph, assert_close, assert_refused, imported, imported_with, load, outline, session

import nnspec
from nnspec.errors import FreeShapes

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def kinds(net):
    return [node.layer.type for node in net.layers]


def cell(g, kind, *further, sides=1, x="x", **options):
    stack = GATES[kind] * 4
    weights = g.random(sides, stack, 3), g.random(sides, stack, 4), g.random(sides, 2 * stack)
    return g.node(kind, x, *weights, *further, outputs=2 + (kind == "LSTM"), hidden_size=4, **options)


def steps_first(g, x="x"):
    return g.Transpose(x, perm=[1, 0, 2])


@pytest.mark.parametrize("seed", range(24))
def test_random_cells(seed, tmp_path):
    g = Graph(["N", "steps", 3], seed=seed)
    kind, direction = list(GATES)[seed % 3], g.rng.choice(["forward", "reverse", "bidirectional"])
    sides, options = 1 + (direction == "bidirectional"), {"direction": str(direction)}
    if kind == "GRU":
        options["linear_before_reset"] = int(g.rng.integers(2))
    if g.rng.random() < 0.4:
        names = {"RNN": ["Elu"], "GRU": ["HardSigmoid", "Elu"], "LSTM": ["HardSigmoid", "Elu", "Elu"]}[kind]
        options |= {"activations": names * sides, "activation_alpha": [0.3] * len(names) * sides}
        options["activation_beta"] = [0.5] * sides
    feeds, further = {"x": g.random(3, 5, 3)}, [""]
    if g.rng.random() < 0.4:
        further, feeds["lengths"] = [g.input("lengths", ["N"], np.int32)], np.array([5, 2, 0], np.int32)
    for name in ["h", "c"][: g.rng.integers(2 + (kind == "LSTM"))]:
        further.append(steps_first(g, g.input(name, ["N", sides, 4])))
        feeds[name] = g.random(3, sides, 4)
    every, *finals = cell(g, kind, *further, sides=sides, x=steps_first(g), **options)
    outputs = [g.Transpose(every, perm=[2, 0, 1, 3]), *(steps_first(g, final) for final in finals)]
    model = g.model(*outputs[g.rng.integers(2) :])
    net = imported_with(model, tmp_path, feeds, shapes=[(1, *x.shape[1:]) for x in feeds.values()])
    assert kinds(net).count(kind.lower()) == sides


@pytest.mark.parametrize("rows", [1, 2])
def test_steps_first_with_a_stored_state(rows, tmp_path):
    g = Graph([5, rows, 3])
    imported(g.model(cell(g, "LSTM", "", g.random(1, rows, 4), g.random(1, rows, 4))[0]), tmp_path)


def test_batch_first_layout(tmp_path):
    a, b = Graph(["N", 5, 3]), Graph(["N", 5, 3])  # ONNX Runtime has only the other layout.
    usual = a.model(steps_first(a, cell(a, "GRU", x=steps_first(a))[1]))
    net, x = load(b.model(cell(b, "GRU", layout=1)[1]), tmp_path), a.random(2, 5, 3)
    assert_close(net(x), session(usual).run(None, {"x": x})[0])
    assert net.layers[0].layer.keep == "last"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clip": 1.0}, "clip"),
        ({"input_forget": 1}, "input_forget"),
        ({"activations": ["Sigmoid", "Tanh", "Relu"]}, "different activations"),
        ({"activations": ["ScaledTanh", "Tanh", "Tanh"]}, "ScaledTanh"),
        ({"direction": "bidirectional"}, "do not fit 2 direction"),
        ({}, "peepholes"),
    ],
)
def test_cells_that_a_spec_cannot_hold(options, cause, tmp_path):
    g = Graph([5, 1, 3])
    further = [] if options else ["", "", "", g.random(1, 12)]
    assert_refused(g.model(cell(g, "LSTM", *further, **options)[0]), tmp_path, f"LSTM node .*{cause}")


@pytest.mark.parametrize(("shape", "axis"), [((7, 3), 0), ((7,), 0), ((2, 7, 3), 1), ((2, 7), -1)])
def test_gather_by_tokens(shape, axis, tmp_path):
    g = Graph([1, 4], dtype=np.int64)
    table = g.rng.normal(size=shape).astype(np.float32)
    model = g.model(g.Gather(table, g.Cast("x", to=TensorProto.INT32), axis=axis))
    net = imported_with(model, tmp_path, {"x": np.array([[6, 0, 3, 3]])})
    assert kinds(net)[0] == "embedding"
    with pytest.raises(nnspec.InputError):
        net([7, 0, 0, 0])


@pytest.mark.parametrize("seed", range(16))
def test_attention_operator(seed, tmp_path):
    rng = np.random.default_rng(seed)
    flat, has_past, shared, causal = rng.integers(2, size=4).tolist()
    memory_heads = 2 if shared else 4
    shapes = {"x": (4, 3, 2), "k": (memory_heads, 3, 2), "v": (memory_heads, 3, 5)}
    options = {"is_causal": causal} | ({"scale": 0.3} if seed % 2 else {})
    if flat:
        shapes = {name: (steps, heads * size) for name, (heads, steps, size) in shapes.items()}
        options |= {"q_num_heads": 4, "kv_num_heads": memory_heads}
    g = Graph(["N", *shapes["x"]], opset=23, seed=seed)
    feeds = {name: g.random(2, *shape) for name, shape in shapes.items()}
    if seed % 3:
        mask = g.random(2, 1, 3, 3 + 2 * has_past)
        mask[..., 0] = 1
        feeds["mask"] = mask > 0 if seed % 3 == 1 else mask
    if has_past:
        feeds |= {"old_k": g.random(2, memory_heads, 2, 2), "old_v": g.random(2, memory_heads, 2, 5)}
    for name, x in list(feeds.items())[1:]:
        g.input(name, ["N", *x.shape[1:]], x.dtype)
    inputs = ["x", "k", "v", "mask" if seed % 3 else "", *["old_k", "old_v"] * has_past]
    model = g.model(*g.node("Attention", *inputs, outputs=1 + 2 * has_past, **options))
    assert kinds(imported_with(model, tmp_path, feeds)).count("attention") == 1


def test_attention_as_tf2onnx_spells_it(tmp_path):
    g = Graph(["N", 5, 3])
    q, k, v = (g.Add(g.Reshape(g.MatMul("x", g.random(3, 8)), [-1, 5, 2, 4]), g.random(2, 4)) for _ in "qkv")
    scores = g.MatMul(g.Transpose(k, perm=[0, 2, 1, 3]), g.Transpose(g.Mul(q, 0.5), perm=[0, 2, 3, 1]))
    weights = g.Transpose(g.Softmax(g.Add(scores, g.random(5, 5)), axis=2), perm=[0, 1, 3, 2])
    mixed = g.Transpose(g.MatMul(weights, g.Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = g.Add(g.MatMul(g.Reshape(mixed, [-1, 5, 8]), g.random(8, 3)), g.random(3))
    assert outline(imported(g.model(y), tmp_path)) == "constant attention"


def test_attention_with_a_soft_cap_is_refused(tmp_path):
    g = Graph(["N", 2, 3, 4], opset=23)
    assert_refused(g.model(g.Attention("x", "x", "x", softcap=2.0)), tmp_path, "Attention node .*softcap")


def test_scan_of_any_body(tmp_path):
    g = Graph(["N", 4, 3])
    inner = Graph(None)
    inner.nodes = [helper.make_node("MatMul", ["sum", g.constant(g.random(3, 3))], ["mixed"])]
    total = inner.Add("mixed", "step")
    results = [inner.Identity(total), inner.Tanh(total)]
    ends = ([helper.make_tensor_value_info(x, 1, None) for x in xs] for xs in (["sum", "step"], results))
    options = {"scan_input_axes": [1], "scan_output_axes": [2], "scan_input_directions": [1]}
    start, body = g.ReduceMax("x", axes=[1], keepdims=0), helper.make_graph(inner.nodes, "body", *ends)
    body.node[1].output[0] = body.node[2].input[0] = body.node[3].input[0] = "total"
    model = g.model(*g.Scan(start, "x", body=body, num_scan_inputs=1, outputs=2, **options))
    assert len(imported_with(model, tmp_path, {"x": g.random(2, 4, 3)}).weights) == 1


def length(g):
    return g.Gather(g.Shape("x"), [1])


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Slice("x", [0], [500], [1]),
        lambda g: g.Slice("x", [-500], [2**62], [1]),
        lambda g: g.Slice("x", [0], g.Min(length(g), [500]), [1]),
        lambda g: g.Pad("x", g.Concat([0, 0, 0, 0], g.Mod(length(g), [2]), [0], axis=0)),
        lambda g: g.Pad("x", g.Concat([0, 0, 0, 0], g.Div(length(g), [500]), [0], axis=0)),
        lambda g: g.Div("x", g.Cast(length(g), to=TensorProto.FLOAT)),
        lambda g: g.Conv(
            g.Transpose("x", perm=[0, 2, 1]), g.random(2, 3, 3), strides=[2], auto_pad="SAME_UPPER"
        ),
    ],
)
def test_layers_that_follow_the_length_need_a_shape(build, tmp_path):
    g = Graph(["N", "steps", 3])
    with pytest.raises(FreeShapes, match=r"model\.onnx: the file leaves lengths free"):
        load(g.model(g.Relu(build(g))), tmp_path)


def test_last_step_and_positions_at_any_length(tmp_path):
    g = Graph(["N", "steps", 3])
    placed = g.Add("x", g.Slice(g.random(1, 50, 3), [0], length(g), [1]))
    model = g.model(g.Gather(placed, -1, axis=1))
    net, runtime = load(model, tmp_path), session(model)
    for x in (g.random(2, steps, 3) for steps in (1, 6, 50)):
        assert_close(net(x), runtime.run(None, {"x": x})[0])


def test_rows_in_turns_stay_apart(tmp_path):
    g = Graph(["N", 4, 3])
    turns = g.Reshape(steps_first(g), [-1, 3])
    back = steps_first(g, g.Reshape(g.Gemm(turns, g.random(3, 2), g.random(2)), [4, -1, 2]))
    assert outline(imported(g.model(back), tmp_path)) == "dense"
    for mixed in (turns, g.Reshape(turns, [-1, 4, 3]), g.Reshape(g.Relu(turns), [-1, 4, 3])):
        assert_refused(g.model(mixed), tmp_path, "batch")


def test_constants_that_operators_make_up_are_frozen(tmp_path):
    g = Graph(["N", 1, 2, 3])
    learned = g.Pow(g.Abs("x"), g.random(2, 3, low=0))
    resized = g.Resize(learned, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    net = imported(g.model(g.ArgMax(resized, axis=3)), tmp_path)
    (trained,) = set(net.weights) - set(net.spec.train.freeze)
    assert trained.endswith(".exponent")


OURS = {
    "lstm": "input: [L, 3], layers: [{type: lstm, units: 4}, {type: rnn, units: 2, reverse: true}]",
    "gru": "input: [L, 3], layers: [{type: gru, units: 4, reset_after: false, keep: last}, {units: 2}]",
    "states": """inputs: {x: [L, 3], h: 4, c: 4}, outputs: {y: cell, last: cell.last_cell},
        layers: [{type: lstm, name: cell, from: x, state: [h, c], units: 4, recurrent_bias: 0.5}]""",
    "words": """input: {shape: [L], tokens: [a, b]}, source: a book, license: MIT, layers: [
        {type: embedding, name: words, tokens: 2, units: 4},
        {type: embedding, name: places, of: positions, tokens: 64, units: 4}, {type: add, from: [words, places]},
        {type: attention, name: look, heads: 2, causal: true}, {units: 2, activation: softmax}]""",
    "masked": """inputs: {x: [L, 4], seen: {shape: [L], tokens: [pad, word]}}, outputs: {y: {from: b, loss: mse}, z: a},
        layers: [{type: attention, name: a, from: x, heads: 2, mask: seen, output_bias: 0.25},
        {type: attention, name: b, causal: true, mask: seen, query_bias: 0.5}]""",
    "skipping": """inputs: {x: [L, 3], seen: [L]}, layers: [{type: gru, from: x, units: 2, mask: seen, reverse: true},
        {type: lstm, units: 2, mask: seen, keep: last}]""",
}


@pytest.mark.parametrize("steps", ["5", "null"])
@pytest.mark.parametrize("name", OURS)
def test_our_exports_come_back(name, steps, tmp_path):
    net = nnspec.loads(
        f"{{seed: 1, dtype: float32, {OURS[name].replace('[L', '[' + steps)}}}", engine="numpy"
    )
    net.save(path := tmp_path / "ours.onnx")
    shapes = [(2, *(n or 5 for n in shape)) for shape in net.inputs.values()]
    is_scan = name == "skipping"
    back = nnspec.load(
        path, engine="numpy", shapes=[(1, *shape[1:]) for shape in shapes] if is_scan else None
    )
    rng = np.random.default_rng(0)
    given = [rng.integers(2, size=shape).astype(np.float32) for shape in shapes]
    found = back(*given)
    expected = session(path).run(None, dict(zip((x.name for x in net.names.inputs), given, strict=True)))
    for y, wanted in zip(found.values() if expected[1:] else [found], expected, strict=True):
        assert_close(y, wanted)
    if not is_scan:
        assert (back.inputs, back.outputs) == (net.inputs, net.outputs)
        assert outline(back) == outline(net)
    assert (back.spec.source, back.spec.license) == (net.spec.source, net.spec.license)
    assert [x.tokens for x in back.names.inputs] == [x.tokens for x in net.names.inputs]
    assert [y.loss for y in back.names.outputs] == [y.loss for y in net.names.outputs]


def torch_module(name):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(9, 4), nn.Linear(6, 2)
            self.memory = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)

        def forward(self, x):
            return self.head(self.memory(self.words(x))[0][:, -1])

    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(9, 8), nn.Embedding(64, 8)
            self.look = nn.MultiheadAttention(8, 2, batch_first=True)
            self.block = nn.TransformerEncoderLayer(8, 2, 6, batch_first=True)
            self.qkv = nn.Linear(8, 24)
            nn.init.normal_(self.look.in_proj_bias), nn.init.normal_(self.look.out_proj.bias)

        def forward(self, x):
            h = self.words(x) + self.places(torch.arange(x.shape[1]))
            if name == "heads":
                return self.look(h, h, h)[0]
            if name == "encoder":
                return self.block(h, src_key_padding_mask=x == 0)
            q, k, v = (y.view(x.shape[0], -1, 2, 4).transpose(1, 2) for y in self.qkv(h).split(8, -1))
            return (
                nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
            )

    torch.manual_seed(0)
    return (Tagger if name == "tagger" else Attending)().eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "dynamo"),
    [*((name, False) for name in ("tagger", "heads", "encoder", "causal")), ("encoder", True)],
)
def test_pytorch(name, dynamo, tmp_path):
    torch, path = pytest.importorskip("torch"), tmp_path / "model.onnx"
    if dynamo:
        pytest.importorskip("onnxscript")
    axes = {0: "N", 1: "steps"}
    free = {"dynamic_shapes": [axes]} if dynamo else {"dynamic_axes": {"x": axes}}
    example = (torch.ones(2, 5, dtype=torch.long),)
    torch.onnx.export(torch_module(name), example, path, input_names=["x"], dynamo=dynamo, **free)
    is_fixed = not dynamo and name in ("heads", "encoder")  # That exporter writes the example's length in.
    net = nnspec.load(path, engine="numpy", shapes=[(1, 5)] if is_fixed else None)
    for steps in (5,) if is_fixed else (1, 6, 40):
        x = np.c_[[1, 2, 3], np.random.default_rng(0).integers(9, size=(3, steps - 1))]
        assert_close(net(x), session(path).run(None, {"x": x})[0])
    assert kinds(net).count("lstm" if name == "tagger" else "attention") == (4 if name == "tagger" else 1)
    assert not {"matmul", "transpose", "reshape"} & set(kinds(net))


@pytest.mark.parametrize("name", ["rnn", "lstm", "self_attention", "causal_heads", "handmade_transformer"])
def test_examples_come_back_with_their_bits(name, tmp_path):
    net = nnspec.load(f"example:{name}", engine="numpy")
    net.save(path := tmp_path / "ours.onnx")
    back = nnspec.load(path, engine="numpy")
    x = np.random.default_rng(0).integers(2, size=(2, *(n or 5 for n in net.input_shape)))
    assert back(x).tobytes() == net(x).tobytes()
    assert back.inputs == net.inputs
    assert [node.name for node in back.layers] == [node.name for node in net.layers]


def test_a_hopeless_offset_on_the_only_key_that_a_causal_query_sees(tmp_path):
    g = Graph(["N", 1, 4, 2], opset=23)
    padding = np.tile(np.float32([-1e9, 0, 0, 0]), (4, 1))
    imported(g.model(g.Attention("x", "x", "x", padding, is_causal=1)), tmp_path)


def test_a_shift_after_a_linear_cell_is_not_its_bias(tmp_path):
    g = Graph(["N", 5, 3])
    linear = {"activations": ["Affine"], "activation_alpha": [1.0], "activation_beta": [0.0]}
    steps = g.Transpose("x", perm=[1, 0, 2])
    _, last = g.RNN(steps, g.random(1, 2, 3), g.random(1, 2, 2), hidden_size=2, outputs=2, **linear)
    imported(g.model(g.Add(g.Squeeze(last, [0]), g.random(2))), tmp_path)


def test_strides_that_shrink_short_sequences_to_one_step(tmp_path):
    g = Graph(["N", 2, "length"])
    y = g.Conv("x", g.random(3, 2, 3), strides=[32], pads=[1, 1])
    model, x = g.model(g.ReduceSum(y, [2])), g.random(2, 2, 500)
    assert_close(load(model, tmp_path)(x), session(model).run(None, {"x": x})[0])


@pytest.mark.parametrize(
    "build", [lambda g: g.Slice("x", [0], [2**62], [2], [300]), lambda g: g.Trilu("x", 300, upper=0)]
)
def test_what_only_long_sequences_meet_needs_a_shape(build, tmp_path):
    g = Graph(["N", 2, "length"])
    with pytest.raises(FreeShapes):
        load(g.model(build(g)), tmp_path)
