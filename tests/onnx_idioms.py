"""Activations and norms, as exporters spell them with several nodes."""

import math

from onnx import TensorProto


def gelu_by_erf(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5)


def gelu_by_tanh(g, x):
    inner = g.Mul(math.sqrt(2 / math.pi), g.Add(x, g.Mul(0.044715, g.Pow(x, 3.0))))
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, g.Tanh(inner)))


def relu6_above_minus_3(g, x):
    return g.moved(11, "Clip", g.Add(x, 3.0), {"min": 0.0, "max": 6.0})


def over_last(g, operator, x):
    return g.moved(13 if operator == "ReduceSum" else 18, operator, x, {"axes": [-1]})


def softmax_by_exp(g, x):
    raised = g.Exp(g.Sub(x, over_last(g, "ReduceMax", x)))
    return g.Div(raised, over_last(g, "ReduceSum", raised))


def log_softmax_by_exp(g, x):
    lowered = g.Sub(x, over_last(g, "ReduceMax", x))
    return g.Sub(lowered, g.Log(over_last(g, "ReduceSum", g.Exp(lowered))))


def pytorch_layer_norm(g, x):
    centred = g.Sub(x, over_last(g, "ReduceMean", x))
    deviation = g.Sqrt(g.Add(over_last(g, "ReduceMean", g.Pow(centred, 2.0)), 0.01))
    return g.Add(g.Mul(g.Div(centred, deviation), 0.7), 0.2)


def tensorflow_layer_norm(g, x):
    centred = g.Sub(x, mean := over_last(g, "ReduceMean", x))
    rate = g.Mul(g.Reciprocal(g.Sqrt(g.Add(over_last(g, "ReduceMean", g.Mul(centred, centred)), 0.01))), 0.7)
    return g.Add(g.Mul(x, rate), g.Sub(0.2, g.Mul(mean, rate)))


def keras_3_layer_norm(g, x):
    centred = g.Sub(x, over_last(g, "ReduceMean", x))
    drift = over_last(g, "ReduceMean", centred)
    variance = g.Max(g.Sub(over_last(g, "ReduceMean", g.Mul(centred, centred)), g.Mul(drift, drift)), 0.0)
    return g.Mul(centred, g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, 0.01))), 0.7))


def rms_norm(g, x):
    root = g.Sqrt(g.Add(over_last(g, "ReduceMean", g.Pow(x, 2.0)), 0.01))
    return g.Mul(0.7, g.Mul(x, g.Div(1.0, root)))


IDIOMS = [
    ("activation+gelu", gelu_by_erf),
    ("activation+gelu_tanh", gelu_by_tanh),
    ("activation+silu", lambda g, x: g.Mul(g.Sigmoid(x), x)),
    ("activation+hard_swish", lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6))),
    ("activation+hard_swish", lambda g, x: g.Div(g.Mul(x, relu6_above_minus_3(g, x)), 6.0)),
    ("activation+hard_sigmoid", lambda g, x: g.Mul(relu6_above_minus_3(g, x), 1 / 6)),
    ("activation+softsign", lambda g, x: g.Div(x, g.Add(g.Abs(x), 1.0))),
    ("activation+sigmoid", lambda g, x: g.Div(1.0, g.Add(1.0, g.Exp(g.Neg(x))))),
    ("activation+softplus", lambda g, x: g.Log(g.Add(g.Exp(x), 1.0))),
    ("activation+softplus", lambda g, x: g.Where(g.Greater(x, 20.0), x, g.Softplus(x))),
    ("activation+leaky_relu", lambda g, x: g.Max(g.Mul(x, 0.2), x)),
    ("activation+leaky_relu", lambda g, x: g.Where(g.Greater(x, 0.0), x, g.Mul(x, 1.5))),
    ("activation+step", lambda g, x: g.Cast(g.Greater(x, 0.0), to=TensorProto.FLOAT)),
    ("activation+softmax", softmax_by_exp),
    ("activation+softmax", lambda g, x: g.Exp(g.LogSoftmax(x, axis=-1))),
    ("activation+log_softmax", log_softmax_by_exp),
    ("activation+log_softmax", lambda g, x: g.Log(g.Softmax(x, axis=-1))),
    ("formula", lambda g, x: g.Log(g.Sigmoid(x))),
    ("layernorm", pytorch_layer_norm),
    ("layernorm", tensorflow_layer_norm),
    ("layernorm", keras_3_layer_norm),
    ("rmsnorm", rms_norm),
    ("activation+log_softmax", lambda g, x: g.Sub(x, over_last(g, "ReduceLogSumExp", x))),
]
"""The layers that each spelling should become."""
