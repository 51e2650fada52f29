"""A random, valid use of each operator that the importer supports.

A recipe takes a graph, a tensor and the shape of one of its rows, and gives a tensor with the batch still first.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper
from random_networks import pick


class Recipe(NamedTuple):
    build: Any
    opsets: range
    ranks: tuple[int, ...]


RECIPES = {}


def recipe(*operators, since=6, until=99, ranks=(1, 2, 3)):
    def register(function):
        for operator in operators:

            def build(g, x, shape, operator=operator):
                return function(g, operator, x, list(shape))

            RECIPES[operator] = Recipe(build, range(since, until), ranks)
        return function

    return register


def number(g, low, high):
    return int(g.rng.integers(low, high + 1))


def numbers(g, low, high, count):
    return [number(g, low, high) for _ in range(count)]


def some(g, **attributes):
    """Each is left out now and then, which tests its default."""
    return {key: value for key, value in attributes.items() if g.rng.random() < 0.7}


def any_axis(g, shape):
    """An axis other than the batch, as it may be written, and its length."""
    axis = number(g, 1, len(shape))
    return axis - pick(g.rng, [0, len(shape) + 1] if g.opset >= 11 else [0]), shape[axis - 1]


def fitting(g, shape, low=-1.0):
    """A constant that broadcasts to a batch of this shape."""
    lengths = [pick(g.rng, [1, n]) for n in [1, *shape]]
    return g.random(*lengths[number(g, 0, len(lengths)) :], low=low)


@recipe("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Abs", "Neg", "Identity")
@recipe("Ceil", "Floor")
@recipe("Dropout", "Sin", "Cos", since=7)
@recipe("Erf", "Sign", "Shrink", since=9)
@recipe("Round", since=11)
@recipe("HardSwish", since=14)
@recipe("Mish", since=18)
def plain(g, operator, x, shape):
    return g.node(operator, x)


@recipe("Exp", "Log", "Sqrt", "Reciprocal")
@recipe("Tan", "Sinh", "Cosh", since=9)
def of_fractions(g, operator, x, shape):
    return g.node(operator, g.Softsign(g.Softplus(g.Tanh(x))))


def as_float(g, x):
    return g.Cast(x, to=helper.np_dtype_to_tensor_dtype(g.dtype))


@recipe("Greater", "Less", since=9)
@recipe("Equal", "GreaterOrEqual", "LessOrEqual", since=12)
def compare(g, operator, x, shape):
    other = pick(g.rng, [fitting(g, shape).round(), g.Ceil(g.Neg(x))])
    return as_float(g, g.node(operator, *[g.Floor(x), other][:: pick(g.rng, [1, -1])]))


@recipe("And", "Or", "Xor", "Not", since=9)
def logic(g, operator, x, shape):
    others = [] if operator == "Not" else [pick(g.rng, [fitting(g, shape) > 0, g.Less(x, 1.0)])]
    return as_float(g, g.node(operator, g.Greater(x, 0.3), *others))


@recipe("IsNaN", since=9)
@recipe("IsInf", since=10)
def special(g, operator, x, shape):
    sides = some(g, detect_negative=number(g, 0, 1), detect_positive=number(g, 0, 1))
    ratio = g.Div(g.Floor(x), fitting(g, shape).round() + 0)
    return as_float(g, g.node(operator, ratio, **sides if operator == "IsInf" else {}))


@recipe("Where", since=9)
def where(g, operator, x, shape):
    mask = pick(g.rng, [fitting(g, shape) > 0, g.Less(x, 0.4)])
    other = pick(
        g.rng, [fitting(g, shape), np.where(fitting(g, shape) > 0, -np.inf, 2).astype(g.dtype), g.Neg(x)]
    )
    return g.Sigmoid(g.Where(mask, *[x, other][:: pick(g.rng, [1, -1])]))


@recipe("ArgMax", "ArgMin")
def winner(g, operator, x, shape):
    options = some(g, select_last_index=1) if g.opset >= 12 else {}
    keep = int(len(shape) == 1 or number(g, 0, 1))
    return as_float(g, g.node(operator, g.Floor(x), axis=any_axis(g, shape)[0], keepdims=keep, **options))


@recipe("Mod", since=10)
def integers(g, operator, x, shape):
    index = g.Sub(g.Mul(g.ArgMax(x, axis=1), 5), 7)
    return as_float(g, g.Add(g.Mod(index, pick(g.rng, [3, -3]), **some(g, fmod=1)), g.Div(index, 2)))


@recipe("OneHot", since=11)
def one_hot(g, operator, x, shape):
    index, values = g.Cast(x, to=TensorProto.INT64), pick(g.rng, [[0.0, 1.0], [-1.0, 3.0]])
    return g.OneHot(index, 3, values, **some(g, axis=any_axis(g, [*shape, 1])[0]))


@recipe("Trilu", since=14, ranks=(2, 3))
def triangle(g, operator, x, shape):
    return g.Trilu(x, number(g, -2, 2), **some(g, upper=0))


@recipe("CumSum", since=11)
def running_sum(g, operator, x, shape):
    return g.CumSum(x, any_axis(g, shape)[0], **some(g, exclusive=number(g, 0, 1), reverse=number(g, 0, 1)))


@recipe("LeakyRelu", "Elu")
@recipe("ThresholdedRelu", since=10)
@recipe("Celu", since=12)
@recipe("Swish", since=24)
def with_alpha(g, operator, x, shape):
    return g.node(operator, x, **some(g, alpha=g.rng.uniform(0.1, 2)))


@recipe("Selu", "HardSigmoid")
def with_two_options(g, operator, x, shape):
    second = "gamma" if operator == "Selu" else "beta"
    return g.node(operator, x, **some(g, alpha=g.rng.uniform(0.1, 2), **{second: g.rng.uniform(0.1, 1)}))


@recipe("Gelu", since=20)
def gelu(g, operator, x, shape):
    return g.Gelu(x, **some(g, approximate=pick(g.rng, ["none", "tanh"])))


@recipe("PRelu", since=7)
def prelu(g, operator, x, shape):
    return g.PRelu(x, fitting(g, shape))


@recipe("Softmax", "LogSoftmax", "Hardmax")
def softmax(g, operator, x, shape):
    return g.node(operator, x, **some(g, axis=any_axis(g, shape)[0]))


@recipe("Add", "Sub", "Mul", since=7)
def binary(g, operator, x, shape):
    stretching = g.random(*(3 if n == 1 else n for n in shape))
    other = pick(g.rng, [fitting(g, shape), stretching, g.Tanh(x), reduce(g, "ReduceMax", x, shape, keep=1)])
    return g.node(operator, *[x, other][:: pick(g.rng, [1, -1])])


@recipe("Div", since=7)
def divide(g, operator, x, shape):
    return g.Div(x, pick(g.rng, [fitting(g, shape, low=0.5), g.Add(g.Abs(x), 0.5)]))


@recipe("Pow", since=7)
def power(g, operator, x, shape):
    if number(g, 0, 1):
        return g.Pow(x, float(number(g, 1, 3)))
    return g.Pow(*[g.Sigmoid(g.Tanh(x)), fitting(g, shape, low=0.5)][:: pick(g.rng, [1, -1])])


@recipe("Sum", "Mean", "Max", "Min", since=8)
def variadic(g, operator, x, shape):
    others = [pick(g.rng, [fitting(g, shape), g.Sigmoid(x)]) for _ in range(number(g, 0, 3))]
    others.insert(number(g, 0, len(others)), x)
    return g.node(operator, *others)


@recipe("Clip")
def clip(g, operator, x, shape):
    bounds = {
        "min": pick(g.rng, [None, 0.0, -0.5, 2.0][: 4 if g.opset >= 11 else 3]),
        "max": pick(g.rng, [None, 1.0]),
    }
    return g.moved(11, "Clip", x, bounds)


@recipe("Cast")
@recipe("CastLike", since=15)
def cast(g, operator, x, shape):
    if operator == "CastLike":
        return g.Mul(g.CastLike(x, 0.0), g.CastLike(2, x))
    return g.Cast(x, to=helper.np_dtype_to_tensor_dtype(g.dtype))


@recipe("MatMul")
def matmul(g, operator, x, shape):
    if len(shape) > 1 and not number(g, 0, 2):
        return g.MatMul(g.Tanh(x), g.Transpose(x, perm=[*range(len(shape) - 1), len(shape), len(shape) - 1]))
    if len(shape) > 2 and number(g, 0, 1):
        return g.MatMul(x, g.random(shape[0], shape[-1], 2))
    if len(shape) > 1 and number(g, 0, 1):
        return g.MatMul(g.random(*pick(g.rng, [[], [3]]), shape[-2]), x)
    columns = pick(g.rng, [[], [3]]) if len(shape) > 1 else [number(g, 1, 4)]
    return g.MatMul(x, g.random(shape[-1], *columns))


@recipe("Einsum", since=12, ranks=(2,))
def einsum(g, operator, x, shape):
    equation, others = pick(
        g.rng,
        [
            ("bij,bkj->bki", [g.Tanh(x)]),
            ("...j, jk", [g.random(shape[1], 3)]),
            ("bij->bj", []),
            ("bij,ik,bil->bkl", [g.random(shape[0], 2), g.Tanh(x)]),
            ("bij,ij->bi", [g.random(*shape)]),
        ],
    )
    return g.Einsum(x, *others, equation=equation)


@recipe("Gemm", since=7, ranks=(1,))
def gemm(g, operator, x, shape):
    units, options = number(g, 1, 4), some(g, alpha=0.7, beta=pick(g.rng, [0.0, -1.3]), transA=1, transB=1)
    weights = g.random(shape[0], units)
    bias = [fitting(g, [units])] if g.opset < 11 or number(g, 0, 2) else []
    x = g.Transpose(x) if "transA" in options else x
    return g.Gemm(x, weights.T if "transB" in options else weights, *bias, **options)


@recipe("BatchNormalization", since=7)
def batch_normalization(g, operator, x, shape):
    spatial = some(g, spatial=number(g, 0, 1)) if g.opset < 9 else {}
    statistics = [g.random(*shape[: 1 if spatial.get("spatial", 1) else None], low=0.2) for _ in range(4)]
    return g.BatchNormalization(x, *statistics, **spatial, **some(g, epsilon=0.1, momentum=0.5))


@recipe("LayerNormalization", since=17)
def layer_normalization(g, operator, x, shape):
    axis = any_axis(g, shape)[0]
    affine = [g.random(*[1, *shape][axis:]) for _ in range(number(g, 1, 2))]
    return g.LayerNormalization(x, *affine, axis=axis, epsilon=0.01)


@recipe("RMSNormalization", since=23)
@recipe("SimplifiedLayerNormalization", since=12)
def rms_normalization(g, operator, x, shape):
    axis = any_axis(g, shape)[0]
    return g.node(operator, x, g.random(*[1, *shape][axis:]), axis=axis, epsilon=0.01)


@recipe("LpNormalization")
def unit_length(g, operator, x, shape):
    return g.LpNormalization(g.Relu(x), axis=any_axis(g, shape)[0], **some(g, p=1))


@recipe("MeanVarianceNormalization", since=13, until=18, ranks=(2, 3))
def mean_variance(g, operator, x, shape):
    spread = g.Concat(g.Tanh(x), g.Add(g.Tanh(x), 3.0), axis=2)
    return g.MeanVarianceNormalization(spread, axes=list(range(2, len(shape) + 1)))


@recipe("LRN", ranks=(3,))
def local_response(g, operator, x, shape):
    return g.LRN(x, size=pick(g.rng, [1, 3, 5]), **some(g, alpha=0.3, beta=0.6, bias=2.0))


@recipe("InstanceNormalization", ranks=(2, 3))
@recipe("GroupNormalization", since=21, ranks=(2, 3))
def channel_normalization(g, operator, x, shape):
    groups = {"num_groups": divisor(g, shape[0])} if operator == "GroupNormalization" else {}
    return g.node(operator, x, g.random(shape[0]), g.random(shape[0]), epsilon=0.01, **groups)


def divisor(g, whole):
    return pick(g.rng, [n for n in range(1, whole + 1) if whole % n == 0])


def window(g, space):
    kernel = [number(g, 1, min(n, 3)) for n in space]
    pads = {"pads": [number(g, 0, n - 1) for n in kernel * 2]}
    automatic = {"auto_pad": pick(g.rng, ["SAME_UPPER", "SAME_LOWER", "VALID"])}
    options = pick(g.rng, [{}, pads, pads, automatic])
    # Runtimes disagree about SAME with a stride longer than the window.
    return kernel, options | some(g, strides=[number(g, 1, n if options is automatic else 3) for n in kernel])


@recipe("Conv", "ConvTranspose", ranks=(2, 3))
def conv(g, operator, x, shape):
    (kernel, options), groups, each = window(g, shape[1:]), divisor(g, shape[0]), number(g, 1, 2)
    weights = g.random(groups * each, shape[0] // groups, *kernel)
    if operator == "ConvTranspose":
        weights = g.random(shape[0], each, *kernel)
        extra = [number(g, 0, n - 1) for n in options.get("strides", [1] * len(kernel))]
        options |= {} if "auto_pad" in options else some(g, output_padding=extra)
    if "auto_pad" not in options:
        options |= some(
            g, dilations=[number(g, 1, 1 + (2 * k <= n)) for k, n in zip(kernel, shape[1:], strict=True)]
        )
    bias = [g.random(groups * each)] * number(g, 0, 1)
    return g.node(operator, x, weights, *bias, group=groups, **options, **some(g, kernel_shape=kernel))


@recipe("MaxPool", "AveragePool", ranks=(2, 3, 4))
def pool(g, operator, x, shape):
    kernel, options = window(g, shape[1:])
    if g.opset >= 10 and options.get("auto_pad") != "VALID":
        options |= some(g, ceil_mode=1)
    if g.opset >= 7 and operator == "AveragePool":
        options |= some(g, count_include_pad=1)
    return g.node(operator, x, kernel_shape=kernel, **options)


recipe("GlobalAveragePool", "GlobalMaxPool", ranks=(2, 3))(plain)


@recipe("ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum")
@recipe("ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce(g, operator, x, shape, keep=None):
    axes = [axis + 1 for axis in g.rng.permutation(len(shape)).tolist()[: number(g, 1, len(shape))]]
    x = g.Sigmoid(g.Tanh(x)) if operator in ("ReduceLogSum", "ReduceProd") else x
    keep = keep or int(len(axes) == len(shape) or number(g, 0, 1))
    return g.moved(13 if operator == "ReduceSum" else 18, operator, x, {"axes": axes}, keepdims=keep)


@recipe("Reshape")
def reshape(g, operator, x, shape):
    first = divisor(g, size := math.prod(shape))
    return g.Reshape(x, pick(g.rng, [[-1, size], [0, -1], [0, first, -1], [-1, first, 1, size // first]]))


@recipe("Shape", "Size", since=7)
def computed_reshape(g, operator, x, shape):
    rows = g.Div(g.Size(x), math.prod(shape)) if operator == "Size" else g.Gather(g.Shape(x), 0)
    return g.Reshape(x, g.Concat(g.moved(13, "Unsqueeze", rows, {"axes": [0]}), [-1], axis=0))


@recipe("Flatten")
def flatten(g, operator, x, shape):
    return g.Reshape(g.Flatten(x, **some(g, axis=any_axis(g, shape)[0])), [-1, math.prod(shape)])


@recipe("Transpose")
def transpose(g, operator, x, shape):
    if not number(g, 0, 3):
        return g.Transpose(g.Softsign(g.Transpose(x)))
    return g.Transpose(x, perm=[0, *(g.rng.permutation(len(shape)) + 1).tolist()])


@recipe("Unsqueeze", "Squeeze")
def squeeze(g, operator, x, shape):
    axes = {"axes": [any_axis(g, [*shape, 1])[0]]}
    x = g.moved(13, "Unsqueeze", x, axes)
    return g.moved(13, "Squeeze", x, axes) if operator == "Squeeze" else x


@recipe("Concat")
def concat(g, operator, x, shape):
    if g.opset >= 8 and not number(g, 0, 2):  # A class token.
        token = g.Expand(g.random(1, *shape), g.Shape(x))
        return g.Concat(token, x, axis=any_axis(g, shape)[0])
    return g.Concat(*[x, g.Tanh(x), x][: number(g, 1, 3)], axis=any_axis(g, shape)[0])


@recipe("Slice")
def slice_(g, operator, x, shape):
    axis, length = any_axis(g, shape)
    start, step = number(g, 0, length - 1), pick(g.rng, [1, 2, 3, -1, -2]) if g.opset >= 10 else 1
    end = pick(g.rng, [start + 1, length + 5, 2**63 - 1] if step > 0 else [start - length - 1, -(2**63) + 1])
    cut = {"starts": [start - pick(g.rng, [0, length])], "ends": [end], "axes": [axis]}
    return g.moved(10, "Slice", x, cut | ({} if step == 1 else {"steps": [step]}))


@recipe("Split")
def split(g, operator, x, shape):
    axis, length = any_axis(g, shape)
    if length > 1 and g.opset >= 18 and number(g, 0, 1):
        return pick(g.rng, g.Split(x, axis=axis, num_outputs=2, outputs=2))
    first = number(g, 1, length)
    sizes = [n for n in (first, length - first) if n]
    return pick(g.rng, g.moved(13, "Split", x, {"split": sizes}, axis=axis, outputs=len(sizes)))


@recipe("Gather")
def gather(g, operator, x, shape):
    axis, length = any_axis(g, shape)
    wanted = pick(g.rng, [[4], [2, 2], [] if len(shape) > 1 else [1]])
    return g.Gather(x, g.rng.integers(-length * (g.opset >= 11), length, wanted), axis=axis)


def batch_last(g, x, shape, build):
    """As PyTorch indexes the axes after the batch: with the batch moved out of the way."""
    rank, y = len(shape), build(g.Transpose(x, perm=[*range(1, len(shape) + 1), 0]))
    return g.Transpose(y, perm=[rank, *range(rank)])


@recipe("GatherND", since=11)
def gather_nd(g, operator, x, shape):
    indices = g.rng.integers(-shape[0], shape[0], [3, 1])
    return batch_last(g, x, shape, lambda x: g.GatherND(x, indices))


@recipe("ScatterND", since=11)
def scatter_nd(g, operator, x, shape):
    places = g.rng.permutation(shape[0])[: number(g, 1, shape[0])]
    options = some(g, reduction=pick(g.rng, ["add", "mul", "max", "min"])) if g.opset >= 18 else {}
    return batch_last(
        g, x, shape, lambda x: g.ScatterND(x, places[:, None], g.Gather(g.Tanh(x), places[::-1]), **options)
    )


@recipe("GatherElements", since=11)
def winning_cell(g, operator, x, shape):
    axis = any_axis(g, shape)[0]
    return g.GatherElements(x, g.ArgMax(g.Abs(x), axis=axis), axis=axis)


@recipe("Tile")
def tile(g, operator, x, shape):
    return g.Tile(x, [1, *numbers(g, 1, 2, len(shape))])


@recipe("Expand", since=8)
def expand(g, operator, x, shape):
    return g.Expand(x, [3 if n == 1 else pick(g.rng, [1, n]) for n in shape])


@recipe("Pad")
def pad(g, operator, x, shape):
    mode = pick(g.rng, ["constant", "constant", "edge", "reflect", "wrap"][: 5 if g.opset >= 19 else 4])
    before = [number(g, -(mode == "constant" and n > 1), min(n - 1, 2)) for n in shape]
    pads = [0, *before, 0, *(number(g, 0, min(n - 1, 2)) for n in shape)]
    if g.opset >= 18 and number(g, 0, 1):
        return g.Pad(x, [before[-1], pads[-1]], pick(g.rng, [0.0, 0.7]), [-1], mode=mode)
    return g.moved(11, "Pad", x, {"pads": pads}, mode=mode)


@recipe("Upsample", since=7, until=10, ranks=(3,))
@recipe("Resize", since=10, ranks=(2, 3))
def resize(g, operator, x, shape):
    times = [1, 1, *(pick(g.rng, [1, 2, 3, 1.5, 0.5 if n > 3 and g.opset > 9 else 2]) for n in shape[1:])]
    scales, nothing = np.array(times, np.float32), np.zeros(0, np.float32)
    mode = pick(g.rng, ["nearest", "linear", "cubic"][: len(shape) - 1 + (g.opset >= 11 and len(shape) > 2)])
    if g.opset < 11:
        return g.moved(9, operator, x, {"scales": scales if g.opset >= 9 else scales.tolist()}, mode=mode)
    options = some(
        g,
        coordinate_transformation_mode=pick(g.rng, ["asymmetric", "pytorch_half_pixel", "align_corners"]),
        nearest_mode=pick(g.rng, ["floor", "ceil", "round_prefer_ceil"]),
        **{"exclude_outside": 1, "cubic_coeff_a": -0.5} if mode == "cubic" else {},
    )
    if number(g, 0, 1):
        return g.Resize(x, nothing, scales, mode=mode, **options)
    sizes = g.Concat(g.Slice(g.Shape(x), [0], [2]), numbers(g, 2, 9, len(shape) - 1), axis=0)
    return g.Resize(x, nothing, nothing, sizes, mode=mode, **options)


@recipe("DepthToSpace", "SpaceToDepth", ranks=(3,))
def shuffle(g, operator, x, shape):
    if operator == "SpaceToDepth":
        return g.SpaceToDepth(g.Tile(x, [1, 1, 2, 2]), blocksize=2)
    mode = some(g, mode=pick(g.rng, ["DCR", "CRD"])) if g.opset >= 11 else {}
    return g.DepthToSpace(g.Concat(x, g.Tanh(x), g.Neg(x), g.Relu(x), axis=1), blocksize=2, **mode)


@recipe("ai.onnx.ml.Scaler", ranks=(1,))
def scaler(g, operator, x, shape):
    offset, scale = g.random(2, pick(g.rng, [1, shape[0]])).tolist()
    return g.Scaler(g.Cast(x, to=TensorProto.FLOAT), offset=offset, scale=scale, domain="ai.onnx.ml")


@recipe("ai.onnx.ml.ArrayFeatureExtractor", ranks=(1,))
def features(g, operator, x, shape):
    return g.ArrayFeatureExtractor(x, numbers(g, 0, shape[0] - 1, 3), domain="ai.onnx.ml")


@recipe(*(f"ai.onnx.ml.{name}" for name in ("Imputer", "Normalizer", "Binarizer")), ranks=(1,))
def preprocessing(g, operator, x, shape):
    options = {
        "Imputer": {"imputed_value_floats": g.random(shape[0]).tolist(), "replaced_value_float": 1.0},
        "Normalizer": {"norm": pick(g.rng, ["MAX", "L1", "L2"])},
        "Binarizer": some(g, threshold=1.0),
    }[name := operator.removeprefix("ai.onnx.ml.")]
    return g.node(name, g.Floor(x), domain="ai.onnx.ml", **options)


@recipe("ai.onnx.ml.FeatureVectorizer", ranks=(1,))
def columns(g, operator, x, shape):
    return g.FeatureVectorizer(x, g.Tanh(x), inputdimensions=shape * 2, domain="ai.onnx.ml")


@recipe("ai.onnx.ml.LinearRegressor", ranks=(1,))
def regressor(g, operator, x, shape):
    weights = {"coefficients": g.random(2 * shape[0]).tolist(), "intercepts": g.random(2).tolist()}
    return g.LinearRegressor(x, targets=2, **weights, domain="ai.onnx.ml")


def fused(g, operator, *inputs, **attributes):
    return g.node(operator.removeprefix("com.microsoft."), *inputs, domain="com.microsoft", **attributes)


@recipe(*(f"com.microsoft.{name}Gelu" for name in ("", "Bias", "Fast", "Quick")), since=12)
def fused_gelu(g, operator, x, shape):
    if "Quick" in operator:
        return fused(g, operator, x, **some(g, alpha=1.3))
    has_bias = "Bias" in operator or ("Fast" in operator and number(g, 0, 1))
    return fused(g, operator, x, *[g.random(shape[-1])] * has_bias)


@recipe("com.microsoft.FusedConv", since=12, ranks=(2, 3))
def fused_conv(g, operator, x, shape):
    name, values = pick(
        g.rng, [("Relu", None), ("LeakyRelu", [0.2]), ("Clip", [0.0, 0.6]), ("HardSigmoid", [0.3, 0.4])]
    )
    weights, pads = g.random(shape[0], shape[0], *[3] * len(shape[1:])), [1, 1] * len(shape[1:])
    inputs = [x, weights, g.random(shape[0]), x][: number(g, 2, 4)]
    return fused(g, operator, *inputs, pads=pads, activation=name, activation_params=values)


@recipe("com.microsoft.FusedGemm", since=12, ranks=(1,))
def fused_gemm(g, operator, x, shape):
    options = pick(g.rng, [{"activation": "Tanh"}, {"activation": "LeakyRelu", "activation_alpha": 0.2}])
    return fused(g, operator, x, g.random(3, shape[0]), g.random(3), transB=1, **options)


@recipe("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul", since=12, ranks=(2, 3))
def fused_matmul(g, operator, x, shape):
    options = {pick(g.rng, ["transA", "transB"]): 1, **some(g, alpha=0.3)}
    if "Fused" in operator and len(shape) == 3 and number(g, 0, 1):
        x, options = g.Transpose(x, perm=[1, 0, 2, 3]), options | {"transBatchA": 1, "transBatchB": 1}
    return fused(g, operator, x, g.Tanh(x), **options)


@recipe(
    "com.microsoft.SkipLayerNormalization",
    "com.microsoft.SkipSimplifiedLayerNormalization",
    since=12,
    ranks=(2,),
)
def fused_norm(g, operator, x, shape):
    parameters = [g.random(shape[-1]) for _ in range(number(g, 1, 2 if "Simplified" in operator else 3))]
    y, _, _, total = fused(g, operator, x, g.Tanh(x), *parameters, epsilon=0.01, outputs=4)
    return pick(g.rng, [y, y, total])


# Quantized operators, between reals


def scaling(g, low=0.02, high=0.06):
    return np.float32(g.rng.uniform(low, high)), np.uint8(number(g, 100, 150))


def stored_bytes(g, *shape):
    return g.rng.integers(0, 256, shape).astype(np.uint8), *scaling(g, 0.002, 0.006)


def on_integers(g, operator, x, *others, after=(), to=None, **attributes):
    (area, _, name), how, to = operator.rpartition("."), scaling(g), to or scaling(g)
    y = g.node(name, g.QuantizeLinear(x, *how), *how, *others, *to, *after, domain=area, **attributes)
    return g.DequantizeLinear(y, *to)


@recipe(*(f"{area}{way}uantizeLinear" for area in ("", "com.microsoft.") for way in ("Q", "Deq")), since=10)
def quantizing(g, operator, x, shape):
    area, how = operator.rpartition(".")[0], scaling(g)[: number(g, 1, 2)]
    return g.DequantizeLinear(g.QuantizeLinear(x, *how, domain=area), *how, domain=area)


@recipe("QLinearConv", "com.microsoft.QLinearConv", since=10, ranks=(3,))
def quantized_conv(g, operator, x, shape):
    layout = {} if operator == "QLinearConv" else {"channels_last": 1}
    weights, bias = stored_bytes(g, 3, shape[-len(layout)], 2, 3), np.int32(numbers(g, -999, 999, 3))
    return on_integers(g, operator, x, *weights, after=[bias], pads=[1] * 4, **layout)


@recipe("QLinearMatMul", since=10)
def quantized_matmul(g, operator, x, shape):
    return on_integers(g, operator, x, *stored_bytes(g, shape[-1], 3))


@recipe("com.microsoft.QGemm", since=10, ranks=(1,))
def quantized_gemm(g, operator, x, shape):
    bias = np.int32(numbers(g, -999, 999, 3))
    return on_integers(g, operator, x, *stored_bytes(g, shape[0], 3), bias, **some(g, alpha=0.7))


@recipe("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", since=10)
def quantized_join(g, operator, x, shape):
    return on_integers(g, operator, x, *stored_bytes(g, *shape[number(g, 0, 1) :]))


@recipe("com.microsoft.QLinearConcat", since=10)
def quantized_concat(g, operator, x, shape):
    to, *parts = (scaling(g) for _ in range(3))
    inputs = [each for how in parts for each in (g.QuantizeLinear(x, *how), *how)]
    y = g.QLinearConcat(*to, *inputs, axis=any_axis(g, shape)[0], domain="com.microsoft")
    return g.DequantizeLinear(y, *to)


_QUANTIZED_OPTIONS = {
    "com.microsoft.QLinearAveragePool": {"kernel_shape": [2, 3], "pads": [1] * 4},
    "com.microsoft.QLinearGlobalAveragePool": {"channels_last": 1},
    "com.microsoft.QLinearLeakyRelu": {"alpha": 0.1},
    "com.microsoft.QLinearSigmoid": {},
    "com.microsoft.QLinearSoftmax": {"axis": 2, "opset": 13, "to": (np.float32(1 / 256), np.uint8(0))},
}


@recipe(*_QUANTIZED_OPTIONS, since=10, ranks=(3,))
def quantized_unary(g, operator, x, shape):
    return on_integers(g, operator, x, **_QUANTIZED_OPTIONS[operator])
