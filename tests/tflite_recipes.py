"""Random .tflite files of one operator each, in float32 or in int8."""

import math

import numpy as np
from tflite_files import File

IN_INT8, IN_FLOAT = {}, {}
SAME, VALID = 0, 1


def both(*kinds, int8=True, real=True):
    def register(recipe):
        for recipes in [IN_INT8] * int8 + [IN_FLOAT] * real:
            recipes.update(dict.fromkeys(kinds, recipe))
        return recipe

    return register


class Kitchen(File):
    def __init__(self, kind, seed, dtype):
        super().__init__()
        self.kind, self.rng, self.dtype = kind, np.random.default_rng([seed, *kind.encode()]), dtype
        self.is_int8 = dtype == "int8"
        self.follows_a_window = seed % 2 == 1
        self.spread, self.digits = self.pick(1, 1, 9), seed % 3
        (IN_INT8 if self.is_int8 else IN_FLOAT)[kind](self)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def scale(self, near, size=None):
        """Powers of two give ties. Simple ratios give near ties, which tell float32 factors from float64."""
        power = self.rng.uniform(-self.spread, self.spread, size)
        simple = 2 ** np.round(power) * 4 / self.rng.integers(3, 8, size) * float(near)
        return np.float32([simple, 2 ** np.round(power + math.log2(near)), 2**power * near][self.digits])

    def how(self, near=None):
        near = near or self.rng.uniform(0.02, 0.06)
        zero = self.pick(-128, 0, 127, *[self.number(-100, 100)] * 4)
        return {"dtype": "int8", "scale": self.scale(near), "zero": zero} if self.is_int8 else {}

    def step(self, tensor):
        return self.tensors[tensor].get("scale", 1)

    def some_shape(self, rank=None):
        return [1, *(self.number(1, 5) for _ in range((rank or self.number(2, 4)) - 1))]

    def start(self, shape=None):
        x = self.input(shape or self.some_shape(), **self.how())
        if len(self.shape(x)) != 4 or not self.follows_a_window:
            return x
        # This changes nothing, but leaves the reader with channels first, as they are within a real model.
        sizes = dict.fromkeys(("FilterHeight", "FilterWidth", "StrideH", "StrideW"), 1)
        return self.add("MAX_POOL_2D", [x], self.like(x), Padding=VALID, **sizes)

    def values(self, shape, **how):
        if self.is_int8:
            return self.constant(self.rng.integers(-127, 128, shape), **{"dtype": "int8"} | how)
        return self.constant(self.rng.normal(size=shape), "float32")

    def apply(self, inputs, result, **options):
        return self.add(self.kind, inputs, result, **options)

    def fused(self):
        return {"FusedActivationFunction": self.pick(0, 0, 1, 2, 3)}

    def weighted(self, x, shape, axis, out, **options):
        units = shape[axis]
        scales = self.pick(self.scale(0.01), self.scale(0.01, units), np.repeat(self.scale(0.01), units))
        has_zero = self.kind == "FULLY_CONNECTED" and np.size(scales) == 1 and self.pick(True, False, False)
        w = self.values(shape, scale=scales, axis=axis, zero=self.number(-20, 20) * has_zero)
        near, bias = self.step(x) * np.max(scales), self.values([units])
        is_fine = self.pick(True, False, False)
        how = self.how(
            near * (2**22 / 2**self.spread if is_fine else 64 * math.isqrt(math.prod(shape) // units))
        )
        if self.is_int8:
            steps = self.rng.integers(-3000, 3000, units)
            if is_fine:  # Huge sums at the edge between two results show the factor's last digits.
                edges = (
                    (self.rng.integers(-100, 100, units) + 0.5) * float(how["scale"]) / self.step(x) / scales
                )
                steps = np.clip(edges, -(2**30), 2**30)
            bias = self.constant(steps, scale=scales * self.step(x))
        if self.kind == "FULLY_CONNECTED":
            bias = self.pick(bias, bias, -1)
        self.apply([x, w, bias], self.tensor(out, **how), **options, **self.fused())

    def window(self, dilates=False):
        """The shapes of an image, a window and its positions, and the options."""
        kernel, stride = [self.number(1, 3) for _ in "hw"], [self.number(1, 3) for _ in "hw"]
        dilation, padding = [self.number(1, 1 + dilates) for _ in "hw"], self.pick(SAME, VALID)
        span = (np.array(kernel) - 1) * dilation + 1
        space = span + self.rng.integers(0, 6, 2)
        options = {"Padding": padding, "StrideH": stride[0], "StrideW": stride[1]}
        if dilates:
            options |= {"DilationHFactor": dilation[0], "DilationWFactor": dilation[1]}
        return space.tolist(), kernel, ((space - (span if padding else 1)) // stride + 1).tolist(), options

    def rows(self, count):
        """For each input."""
        found = []
        for tensor in (self.tensors[number] for number in self.inputs):
            shape, dtype = (count, *tensor["shape"]), np.dtype(tensor["dtype"])
            if "draw" in vars(self):
                found.append(self.draw(shape).astype(dtype))
            elif dtype.kind == "f":
                found.append(self.rng.normal(0, 3, shape).astype(dtype))
            else:
                found.append(self.rng.integers(0, 256, shape).astype(dtype))
        return found


@both("FULLY_CONNECTED")
def dense(k):
    shape, units, keeps = [*k.some_shape()[:-1], k.number(1, 40)], k.number(1, 9), k.pick(True, False)
    leading = shape[:-1] if keeps else [math.prod(shape[:-1])]
    k.weighted(k.start(shape), [units, shape[-1]], 0, [*leading, units], KeepNumDims=keeps)


@both("CONV_2D")
def conv(k):
    space, kernel, positions, options = k.window(dilates=True)
    groups, channels = k.pick((1, 1), (1, 2), (1, 3), (1, 4), (2, 2))
    x, filters = k.start([1, *space, channels * groups]), groups * k.number(1, 5)
    k.weighted(x, [filters, *kernel, channels], 0, [1, *positions, filters], **options)


@both("DEPTHWISE_CONV_2D")
def depthwise(k):
    space, kernel, positions, options = k.window(dilates=True)
    channels, times = k.pick(1, 2, 3, 8, 16, 19), k.pick(1, 1, 2, 3)
    x, filters = k.start([1, *space, channels]), channels * times
    k.weighted(x, [1, *kernel, filters], 3, [1, *positions, filters], DepthMultiplier=times, **options)


@both("TRANSPOSE_CONV", int8=False)
def conv_transpose(k):
    space, kernel, positions, options = k.window()
    x, out = k.start([1, *positions, 2]), [1, *space, 3]
    inputs = [k.constant(out), k.values([3, *kernel, 2]), x, k.values([3])]
    k.apply(inputs, k.like(x, out), **options, **k.fused())


@both("MAX_POOL_2D", "AVERAGE_POOL_2D")
def pool(k):
    space, (height, width), positions, options = k.window()
    x = k.start([1, *space, channels := k.number(1, 3)])
    result = k.like(x, [1, *positions, channels])
    k.apply([x], result, FilterHeight=height, FilterWidth=width, **options, **k.fused())


@both("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def reduce(k):
    x, keeps = k.start(), k.pick(True, False)
    rank = len(k.shape(x))
    axes = k.pick([-1], [1], list(range(1, rank)), list(range(1, max(rank - 1, 2))), [0, 1], [0])
    shape = np.zeros(k.shape(x)).sum(tuple(axes), keepdims=keeps).shape
    rescales = k.kind in ("MEAN", "SUM") and k.pick(True, True, False)
    k.apply([x, k.constant(axes)], k.like(x, shape, **k.how(k.step(x)) if rescales else {}), KeepDims=keeps)


def _pair(k):
    a = k.start()
    shape = k.pick(k.shape(a), k.shape(a), [k.pick(1, n) for n in k.shape(a)], k.shape(a)[-1:], [])
    b = k.start(shape) if len(shape) > 1 and k.pick(True, False) else k.values(shape, **k.how())
    return a, k.pick([a, b], [b, a], [a, b], [a, a] if k.inputs[1:] == [] else [b, a])


@both("ADD", "SUB", "MUL")
def join(k):
    x, (a, b) = _pair(k)
    near = k.step(a) * k.step(b) * 64 if k.kind == "MUL" else max(k.step(a), k.step(b))
    k.apply([a, b], k.like(x, **k.how(near)), **k.fused())


@both("DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", int8=False)
def of_two(k):
    x, pair = _pair(k)
    k.apply(pair, k.like(x), **k.fused() if k.kind == "DIV" else {})


@both("PRELU", "POW", int8=False)
def with_a_constant(k):
    x = k.start()
    k.apply([x, k.values(k.shape(x)[-1:])], k.like(x))
    if k.kind == "POW":
        k.draw = lambda shape: k.rng.uniform(0.1, 4, shape)


@both("RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ELU", "GELU", "EXP", "SIN", "COS", "ABS", "NEG", int8=False)
@both("SQUARE", "SQRT", "RSQRT", "LOG", "FLOOR", "CEIL", "ROUND", "SIGN", "LOG_SOFTMAX", int8=False)
@both("RELU6")
def of_one(k):
    x = k.start()
    k.apply([x], k.like(x), **{"Approximate": k.pick(True, False)} if k.kind == "GELU" else {})
    if k.kind in ("SQRT", "RSQRT", "LOG"):
        k.draw = lambda shape: k.rng.uniform(0.1, 4, shape)


@both("L2_NORMALIZATION", int8=False)
def unit_length(k):
    x = k.start()
    k.apply([x], k.like(x), FusedActivationFunction=0)


@both("RELU", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH")
def activation(k):
    x = k.start([1, 256])
    how = k.pick(k.how(k.step(x)), k.how(k.step(x)), {})
    if k.is_int8:
        how = {"LOGISTIC": {"scale": 1 / 256, "zero": -128}, "TANH": {"scale": 1 / 128, "zero": 0}}.get(
            k.kind, how
        )
        k.draw = lambda shape: np.broadcast_to(np.arange(-128, 128), shape)
        if k.kind == "HARD_SWISH":  # The runtimes refuse a result that is much finer than the input.
            how = {"scale": max(how.get("scale", 0), k.step(x) / 100), "zero": how.get("zero", 0)}
    options = {"Alpha": k.pick(0.01, 0.2, 0.5, 1.5, -0.3, 0.0)} if k.kind == "LEAKY_RELU" else {}
    k.apply([x], k.like(x, **how), **options)


@both("SOFTMAX")
def softmax(k):
    x = k.start([*k.some_shape()[:-1], k.pick(1, 2, 3, 10, 100)])
    how = {"scale": 1 / 256, "zero": -128} if k.is_int8 else {}
    k.apply([x], k.like(x, **how), Beta=1.0 if k.is_int8 else k.pick(1.0, 0.5))


@both("QUANTIZE", real=False)
def quantize(k):
    given, to = k.pick(("float32", "int8"), ("int8", "int8"), ("uint8", "int8"), ("int8", "uint8"))
    first = k.how()
    second = k.pick(k.how(first["scale"]), first)
    first, second = (
        how | {"dtype": dtype, "zero": how["zero"] + 128 * (dtype == "uint8")}
        for how, dtype in ((first, given), (second, to))
    )
    k.apply([k.input([1, 256], **{} if given == "float32" else first)], k.tensor([1, 256], **second))
    if given == "float32":
        k.draw = lambda shape: k.rng.integers(-600, 600, shape) / 2 * second["scale"]


@both("DEQUANTIZE", real=False)
def dequantize(k):
    x = k.start()
    k.apply([x], k.tensor(k.shape(x)))


@both("CONCATENATION", "PACK")
def concat(k):
    x = k.start()
    axis = k.number(-len(k.shape(x)), len(k.shape(x)) - 1)
    how = {key: k.tensors[x][key] for key in ("dtype", "scale", "zero") if key in k.tensors[x]}
    inputs = [x, k.input(k.shape(x), **how), k.values(k.shape(x), **how)]
    shape = (np.stack if k.kind == "PACK" else np.concatenate)([np.zeros(k.shape(x))] * 3, axis).shape
    k.apply(inputs, k.like(x, shape), Axis=axis, **{"ValuesCount": 3} if k.kind == "PACK" else {})


@both("SPLIT", "SPLIT_V", "UNPACK")
def split(k):
    shape = k.some_shape()
    shape[axis := k.number(1, len(shape) - 1)] = 4
    x = k.start(shape)
    sizes = {"SPLIT": [[2], [2]], "SPLIT_V": [[1], [3]], "UNPACK": [[]] * 4}[k.kind]
    parts = [k.like(x, shape[:axis] + size + shape[axis + 1 :]) for size in sizes]
    if k.kind == "UNPACK":
        k.apply([x], parts, Num=4, Axis=axis)
    else:
        inputs = [k.constant(axis), x] if k.kind == "SPLIT" else [x, k.constant([1, 3]), k.constant(axis)]
        k.apply(inputs, parts, NumSplits=2)


@both("PAD", "MIRROR_PAD")
def pad(k):
    x = k.start()
    mode = k.number(0, 1)
    most = [2 if k.kind == "PAD" else min(n - 1 + mode, 2) for n in k.shape(x)]
    margins = [k.pick([0, 0], [k.number(0, n), k.number(0, n)]) for n in most]
    result = k.like(x, np.sum(margins, 1) + k.shape(x))
    k.apply([x, k.constant(margins)], result, **{"Mode": mode} if k.kind == "MIRROR_PAD" else {})


@both("RESHAPE", "TRANSPOSE", "EXPAND_DIMS", "SQUEEZE", "SLICE", "GATHER", "BROADCAST_TO")
@both("TILE", "REVERSE_V2", int8=False)
def moving(k):
    x = k.start(k.some_shape(3))
    cells, axis, order = np.zeros(k.shape(x)), k.number(0, 2), k.rng.permutation(3).tolist()
    n, starts = cells.shape[axis], [k.number(0, n - 1) for n in cells.shape]
    indices = k.rng.integers(0, n, k.pick((), (3,), (2, 2)))
    operands, moved, options = {
        "RESHAPE": ([[1, -1, n]], cells.reshape(1, -1, n), {}),
        "TRANSPOSE": ([order], cells.transpose(order), {}),
        "EXPAND_DIMS": ([axis], np.expand_dims(cells, axis), {}),
        "SQUEEZE": ([], cells[0], {"SqueezeDims": [0]}),
        "SLICE": ([starts, [1, -1, 1]], cells[:, starts[1] :, :1], {}),
        "GATHER": ([indices], cells.take(indices, axis), {"Axis": axis}),
        "BROADCAST_TO": ([[1, 2, *cells.shape[1:]]], np.stack([cells, cells], 1), {}),
        "TILE": ([[1, 2, 3]], np.tile(cells, [1, 2, 3]), {}),
        "REVERSE_V2": ([[axis]], cells, {}),
    }[k.kind]
    k.apply([x, *map(k.constant, operands)], k.like(x, moved.shape), **options)


@both("STRIDED_SLICE")
def strided_slice(k):
    x, parts, ends, masks = k.start(), [], [], np.zeros(3, int)
    for axis, n in enumerate(k.shape(x)):
        cell, step, single = k.number(0, n - 1), k.pick(1, 1, 2, -1), k.pick(False, False, False, True)
        start, stop, step = k.pick(cell, cell - n), cell + step * 2, 1 if single else step
        flags = [not single and k.pick(True, False), not single and (stop < 0 or k.pick(True, False)), single]
        parts.append(
            start if single else slice(None if flags[0] else start, None if flags[1] else stop, step)
        )
        ends.append([start, cell + 1 if single else stop, step])
        masks += np.array(flags) << axis
    options = dict(zip(("BeginMask", "EndMask", "ShrinkAxisMask"), masks.tolist(), strict=True))
    result = k.like(x, np.zeros(k.shape(x))[tuple(parts)].shape)
    k.apply([x, *map(k.constant, np.transpose(ends))], result, **options)


@both("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def blocks(k):
    shapes = [[1, 4, 6, n := k.number(1, 3)], [1, 2, 3, 4 * n]][:: 1 if k.kind == "SPACE_TO_DEPTH" else -1]
    x = k.start(shapes[0])
    k.apply([x], k.like(x, shapes[1]), BlockSize=2)


@both("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", int8=False)
def resize(k):
    x, size = k.start(k.some_shape(4)), [k.number(1, 9), k.number(1, 9)]
    corners, centred = k.pick((False, False), (True, False), (False, True))
    result = k.like(x, [1, *size, k.shape(x)[3]])
    k.apply([x, k.constant(size)], result, AlignCorners=corners, HalfPixelCenters=centred)


@both("BATCH_MATMUL", int8=False)
def matmul(k):
    turns, leading = [k.pick(True, False) for _ in "ab"], k.pick([1], [1, 2])
    a = k.start(leading + [3, 4][:: -1 if turns[0] else 1])
    shape = k.pick(leading, [], [1]) + [4, 2][:: -1 if turns[1] else 1]
    b = k.pick(k.start, k.values)(shape)
    k.apply([a, b], k.like(a, [*leading, 3, 2]), AdjX=turns[0], AdjY=turns[1])


@both("CAST", "EMBEDDING_LOOKUP", int8=False)
def tokens(k):
    x = k.start([5])
    whole = k.add("CAST", [x], k.tensor([5], "int32"))
    if k.kind == "CAST":
        k.apply([whole], k.like(x))
    else:
        k.apply([whole, k.values([7, 3])], k.tensor([5, 3]))
        k.draw = lambda shape: k.rng.integers(0, 7, shape)


@both("SHAPE")
def flatten_by_shape(k):
    """As the converter flattens where the batch is free."""
    x = k.start(k.some_shape(4))
    shape = k.apply([x], k.tensor([4], "int32"), OutType=2)
    ends = [k.constant([n]) for n in (0, 1, 1)]
    rows = k.add("STRIDED_SLICE", [shape, *ends], k.tensor([], "int32"), ShrinkAxisMask=1)
    size = math.prod(k.shape(x))
    new = k.add("PACK", [rows, k.constant(size)], k.tensor([2], "int32"), ValuesCount=2)
    k.add("RESHAPE", [x, new], k.like(x, [1, size]))


@both("UNIDIRECTIONAL_SEQUENCE_LSTM", int8=False)
def lstm(k):
    steps, by_time = k.number(1, 6), k.pick(True, False)
    leading = [steps, 1] if by_time else [1, steps]
    x, states = k.start([*leading, 3]), [k.tensor([1, 2], IsVariable=True) for _ in "hc"]
    w, u, b = ([k.values(shape) for _ in "ifgo"] for shape in ([2, 3], [2, 2], [2]))
    options = {"FusedActivationFunction": 4, "CellClip": k.pick(0.0, 0.5, 10.0), "TimeMajor": by_time}
    k.apply([x, *w, *u, -1, -1, -1, *b, -1, -1, *states, -1, -1, -1, -1], k.like(x, [*leading, 2]), **options)
