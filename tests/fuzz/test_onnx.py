"""Random chains of operators, mutated or damaged: only NnspecError escapes, and results are ONNX Runtime's."""

import math

import numpy as np
import onnx
from fuzzing import generators
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx_idioms import IDIOMS
from onnx_models import Graph, assert_close, run
from onnx_recipes import RECIPES

import nnspec
from nnspec.importers.onnx import registry, walk  # noqa: F401  Fills the registry.

INTEGERS = [-3, -2, -1, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 12, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 100.0, math.inf, -math.inf, math.nan]
WORDS = ["", "SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET", "edge", "reflect", "wrap", "tanh", "CRD", "floor"]
NEWEST_OPSET = min(24, onnx.defs.onnx_opset_version())
OPERATORS = sorted({*registry.layers, *registry.views, *registry.folds, "If", "Nonsense"})
JUMPING = {
    "Floor",
    "Ceil",
    "Round",
    "Sign",
    "IsNaN",
    "IsInf",
    "ArgMax",
    "ArgMin",
    "Hardmax",
    "GatherElements",
    "Mod",
}
JUMPING |= {"OneHot", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "LpNormalization"}
JUMPING |= {f"ai.onnx.ml.{name}" for name in ("Imputer", "Normalizer", "Binarizer")}
"""Their recipes turn a difference in the last bit into a whole step, so they read only the input itself."""


def valid_model(random):
    shape = [random.randint(1, 5) for _ in range(random.randint(1, 3))]
    g = Graph(
        [random.choice(["N", "N", 1, 2, 3]), *shape],
        random.randint(9, NEWEST_OPSET),
        seed=random.getrandbits(32),
    )
    x = "x"
    for _ in range(random.randint(1, 4)):
        recipes = [r for name, r in RECIPES.items() if x == "x" or name not in JUMPING]
        usable = [r.build for r in recipes if g.opset in r.opsets and len(shape) in r.ranks]
        if not usable or math.prod(shape) > 1000:
            break
        if g.opset >= 11 and random.random() < 0.15:
            x = random.choice(IDIOMS)[1](g, x)
        else:
            x = random.choice(usable)(g, x, shape)
            shape = list(run(g.model(x))[1].shape[1:])
        if g.opset < 22 and any(attribute.name == "ceil_mode" for attribute in g.nodes[-1].attribute):
            break  # Shape inference counts a window that starts in the padding, and runtimes do not.
    return g.model(x)


def change_attribute(random, model, node):
    if not onnx.defs.has(node.op_type):
        return
    attributes = onnx.defs.get_schema(node.op_type).attributes
    present = [attribute.name for attribute in node.attribute]
    name = random.choice([*sorted(attributes), *present, *present] or ["axis"])
    old = next((a for a in node.attribute if a.name == name), None)
    integers = list(old.ints) if old and old.ints else [1] * random.randint(1, 4)
    integers[random.randrange(len(integers))] = random.choice(INTEGERS)
    values = {
        AttributeProto.INT: random.choice(INTEGERS),
        AttributeProto.INTS: random.choice([integers, integers, random.sample(integers, len(integers))]),
        AttributeProto.FLOAT: random.choice(FLOATS),
        AttributeProto.STRING: random.choice(WORDS),
    }
    if old:
        node.attribute.remove(old)
    if random.random() < 0.85:
        kind = old.type if old else int(attributes[name].type) if name in attributes else None
        node.attribute.append(helper.make_attribute(name, values.get(kind, 1)))


def change_constant(random, model, node):
    for tensor in [t for t in model.graph.initializer if t.name in node.input][: random.randint(1, 3)][-1:]:
        values = numpy_helper.to_array(tensor).copy()
        if values.size:
            new = random.choice([*FLOATS, 1e30] if values.dtype.kind == "f" else INTEGERS)
            with np.errstate(over="ignore"):
                values.flat[random.randrange(values.size)] = np.array(new).astype(values.dtype)
        others = [values.T, values[None], values[..., None], values.ravel(), values.ravel()[1:]]
        others.append(np.ones_like(values, random.choice([np.int32, np.float64, np.float16, bool])))
        tensor.CopyFrom(numpy_helper.from_array(random.choice([values] * 8 + others), tensor.name))


def change_operator(random, model, node):
    node.op_type = random.choice(OPERATORS).rpartition(".")[2]
    if random.random() < 0.7:
        del node.attribute[:]


def rewire(random, model, node):
    names = [
        "x",
        "x",
        "",
        *(t.name for t in model.graph.initializer),
        *(n.output[0] for n in model.graph.node),
    ]
    start = random.randint(0, len(node.input))
    inputs = list(node.input)
    inputs[start : start + 1] = random.choice([[random.choice(names)], [random.choice(names)], []])
    node.input[:] = random.choice([inputs, inputs, node.input[::-1]])


def move_the_batch(random, model, node):
    """Put a node that disturbs the batch axis before this one."""
    rank = len(model.graph.input[0].type.tensor_type.shape.dim) or 1
    g = Graph([], model.opset_import[0].version)
    x, name = node.input[0] if node.input else "x", f"moved{len(model.graph.node)}"
    shape = random.choices([-1, 0, 1, 1, 2, 3, 4], k=random.randint(1, 4))
    random.choice(
        [
            lambda: g.Transpose(x, perm=random.sample(range(rank), rank)),
            lambda: g.Reshape(x, g.constant(shape, f"{name}_shape")),
            lambda: g.Flatten(x, axis=random.randint(0, 3)),
            lambda: g.Squeeze(x),
            lambda: g.Unsqueeze(x, g.constant([0], f"{name}_axes")),
        ]
    )()
    g.nodes[0].output[0], node.input[:1] = name, [name]
    model.graph.initializer.extend(g.constants)
    model.graph.node.insert(list(model.graph.node).index(node), g.nodes[0])


def name_as_in_a_trace(random, model, node):
    old, new = node.output[0], f"{node.output[0]}.{random.choice(['pre', 'out'])}"
    for other in model.graph.node:
        other.input[:] = [new if name == old else name for name in other.input]
    node.output[0] = new
    if model.graph.output[0].name == old:
        model.graph.output[0].name = new


def change_input(random, model, node):
    tensor = model.graph.input[0].type.tensor_type
    if random.random() < 0.2:
        tensor.elem_type = random.choice([TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.UINT8, 0, 99])
    elif tensor.shape.dim and random.random() < 0.4:
        del tensor.shape.dim[0]
    elif tensor.shape.dim:
        random.choice(tensor.shape.dim).dim_value = random.choice(INTEGERS)


def change_opset(random, model, node):
    model.opset_import[0].version = random.randint(5, 25)


MUTATIONS = [change_attribute, change_constant, move_the_batch] * 2
MUTATIONS += [change_operator, rewire, name_as_in_a_trace, change_input, change_opset]


def damaged(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(data) or 1)
        data[start : start + random.choice([0, 1, 1, 1, 1, 1, 8])] = random.randbytes(
            random.choice([1, 1, 1, 0])
        )
    return bytes(data)


def might_be_huge(model):
    """ONNX Runtime allocates for any size, the batch's too, and huge weights swamp its sums."""
    graph = model.graph
    sizes = [axis.dim_value for source in graph.input for axis in source.type.tensor_type.shape.dim]
    sizes += [
        n for node in graph.node for attribute in node.attribute for n in (attribute.i, *attribute.ints)
    ]
    for tensor in graph.initializer:
        if tensor.data_type in (TensorProto.INT64, TensorProto.FLOAT):
            sizes += numpy_helper.to_array(tensor).ravel().tolist()
    return any(1000 < abs(size) < 2**62 for size in sizes)


def quantizes_nan(net, rows):
    """ONNX does not say which integer that gives."""
    return net.names.scalings and any(np.isnan(values).any() for values in net.trace(rows).values())


def runtime_result(data):
    """None where the model is invalid or huge, or its result is too close to overflow to compare."""
    model = onnx.ModelProto.FromString(data)
    for rows in (3, 1):
        try:
            if might_be_huge(model):
                return None
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            x, y = run(model, rows)
        except Exception:  # Each library has a dozen types of its own.
            continue
        return (x, y) if y.size and (abs(y) < 1e6).all() else None
    return None


def check(random, path):
    """Whether there were two results to compare."""
    model = valid_model(random)
    mutations = random.choices(MUTATIONS, k=random.choice([0, 1, 1, 2, 3]))
    for mutate in mutations:
        mutate(random, model, random.choice(model.graph.node))
    intact = model.SerializeToString()
    path.write_bytes(data := damaged(random, intact) if random.random() < 0.2 else intact)
    try:
        net = nnspec.load(path, engine="numpy")
    except nnspec.NnspecError as error:
        assert mutations or data != intact, f"a valid model was refused: {error}"
        return False
    if sum(view.size for view in net.names.views.values()) > 10**6 or not (result := runtime_result(data)):
        return False
    x, y = result
    rows = x if None in net.input_shape else x.reshape(-1, *net.input_shape)
    if quantizes_nan(net, rows):
        return False
    assert_close(net(rows).reshape(y.shape), y, 1e-3)
    return True


def test_mutated_models(tmp_path):
    compared = 0
    for seed, random in generators(quick=400):
        try:
            compared += check(random, tmp_path / "model.onnx")
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert compared > 100
