"""A network with every integer kind, on reals of shape (2, 3, 4), with random scales and weights."""


def random_integer_spec(rng, rounding):
    def short(low, high):
        return float(f"{rng.uniform(low, high):.2g}")

    def how(low=0.01, high=0.05):
        return {"quantized": {"scale": short(low, high), "zero_point": int(rng.integers(-40, 40))}}

    def weighted(*shape):
        """Factors of 1/4 and 1/8 give many ties, which tell the roundings apart."""
        return {
            "weights": rng.integers(-4, 5, shape).tolist(),
            "weight_scale": [float(rng.choice([0.25, 0.5, short(0.1, 0.5)])) for _ in range(shape[0])],
            "bias": rng.integers(-99, 99, shape[0]).tolist(),
            "quantized": how()["quantized"] | {"scale": 2 * first["quantized"]["scale"]},
        }

    first = how(0.03, 0.06)
    functions = ["relu", {"type": "leaky_relu", "slope": 0.2}, "hard_swish", "elu", "gelu"]
    layers = {
        "q": {"type": "quantize", "from": "input", **first},
        "table": {"type": "constant", "value": rng.integers(-128, 128, (2, 1, 4)).tolist(), **how()},
        "dense": {"type": "dense", **weighted(4, 4)},
        "shifted": {"type": "dense", "activation": "relu", "weight_zero_point": 1, **weighted(2, 4)},
        "conv": {"type": "conv", "padding": "same", "stride": [1, 2], **weighted(2, 2, 2, 3)},
        "depthwise": {"type": "conv", "groups": 2, **weighted(10, 1, 3, 2)},
        "add": {"type": "add", "from": ["q", "table"], **how(0.04, 0.1)},
        "subtract": {"type": "formula", "from": ["q", "dense"], "formula": "q - dense", **how(0.05, 0.2)},
        "multiply": {"type": "multiply", "from": ["q", "table"], **how(0.03, 0.1)},
        "max_pool": {"type": "max_pool", "size": 2, "padding": "same"},
        "avg_pool": {"type": "avg_pool", "size": 2, "padding": "same"},
        "counted": {"type": "avg_pool", "size": 3, "padding": 1, "count_padding": True, **how()},
        "mean": {"type": "reduce", "by": "mean", "axes": [1, 2], **how()},
        "sum": {"type": "reduce", "by": "sum", "axes": 1, **how(0.05, 0.1)},
        "least": {"type": "reduce", "by": "min", "axes": 0},
        "clip": {"type": "clip", "min": -1, "max": 0.7},
        "pad": {"type": "pad", "from": "mean", "padding": [[1, 2]]},
        "concat": {"type": "concat", "from": ["mean", "pad"], **how()},
        "slice": {"type": "slice", "axis": 2, "start": 1, "stop": 2},
        "take": {"type": "take", "from": "slice", "axis": 1, "indices": [2, 0]},
        "transpose": {"type": "transpose", "from": "take", "axes": [1, 0, 2]},
        "reshape": {"type": "reshape", "from": "transpose", "shape": [1, 4]},
        "flatten": {"type": "flatten", "from": "reshape"},
        **{f"f{n}": {"type": "activation", "activation": f, **how()} for n, f in enumerate(functions, 1)},
        **{f: {"type": "activation", "activation": f} for f in ("sigmoid", "tanh", "softmax")},
        "uint8": {
            "type": "quantize",
            "quantized": {"scale": short(0.02, 0.1), "zero_point": 120, "dtype": "uint8"},
        },
        "real": {"type": "dequantize", "from": "uint8"},
    }
    entries = [
        {"type": layer["type"], "name": name} | ({} if name == "table" else {"from": "q"}) | layer
        for name, layer in layers.items()
    ]
    spec = {
        "dtype": "float32",
        "rounding": rounding,
        "layout": "out_in",
        "input": [2, 3, 4],
        "layers": entries,
    }
    return spec | {"outputs": {name: name for name in layers}}
