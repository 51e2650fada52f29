"""Writing small .tflite files with the schema package."""

import re

import flatbuffers
import numpy as np
import tflite

_OPTIONS = {
    "MAX_POOL_2D": "Pool2D",
    "AVERAGE_POOL_2D": "Pool2D",
    "SPLIT_V": "SplitV",
    "BATCH_MATMUL": "BatchMatMul",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
}


class File:
    """Tensors are numbers. `scale`, `zero` and `axis` quantize one."""

    def __init__(self):
        self.tensors, self.operators, self.inputs, self.outputs = [], [], [], []

    def tensor(self, shape, dtype="float32", **more):
        self.tensors.append({"shape": [int(n) for n in shape], "dtype": np.dtype(dtype).name, **more})
        return len(self.tensors) - 1

    def input(self, shape, dtype="float32", **more):
        self.inputs.append(self.tensor(shape, dtype, **more))
        return self.inputs[-1]

    def constant(self, values, dtype="int32", **more):
        values = np.array(values, dtype)
        return self.tensor(values.shape, dtype, data=values.tobytes(), **more)

    def like(self, other, shape=None, **more):
        """A tensor of the same type and scale."""
        kept = {key: value for key, value in self.tensors[other].items() if key in ("dtype", "scale", "zero")}
        return self.tensor(self.shape(other) if shape is None else shape, **kept | more)

    def shape(self, tensor):
        return self.tensors[tensor]["shape"]

    def add(self, kind, inputs, result, **options):
        """An operator, whose results are the file's outputs until the next one is added."""
        self.outputs = result if isinstance(result, list) else [result]
        self.operators.append((kind, inputs, self.outputs, options))
        return result

    def save(self, path):
        path.write_bytes(bytes(self))
        return path

    def __bytes__(self):
        builder, buffers = flatbuffers.Builder(), [{}]

        def table(kind, **fields):
            fields = {name: written(value) for name, value in fields.items() if value is not None}
            getattr(tflite, f"{kind}Start")(builder)
            for name, value in fields.items():
                getattr(tflite, f"{kind}Add{name}")(builder, value)
            return builder.EndObject()

        def written(value):
            if isinstance(value, str):
                return builder.CreateString(value)
            if isinstance(value, bytes):
                builder.Prep(16, len(value))
                return builder.CreateByteVector(value)
            if isinstance(value, list):
                value = np.array(value, np.int32)
            return builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value

        def tables(offsets):
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()

        def tensor(shape, dtype, name=None, data=None, scale=None, zero=0, axis=0, **more):
            how = None
            if scale is not None:
                scales = np.array(scale, np.float32).ravel()
                zeros = np.full(scales.shape, zero, np.int64)
                how = table("QuantizationParameters", Scale=scales, ZeroPoint=zeros, QuantizedDimension=axis)
            buffers.append({"Data": data})
            type = getattr(tflite.TensorType, dtype.upper())
            return table(
                "Tensor", Shape=shape, Type=type, Name=name, Buffer=len(buffers) - 1, Quantization=how, **more
            )

        def operator(place, kind, inputs, outputs, options):
            name = _OPTIONS.get(kind, re.sub("_", "", kind.title())) + "Options"
            more = {}
            if options:
                more["BuiltinOptions"] = table(name, **options)
                more["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, name)
            return table("Operator", OpcodeIndex=place, Inputs=inputs, Outputs=outputs, **more)

        def code(kind):
            number = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
            custom = kind if number == tflite.BuiltinOperator.CUSTOM else None
            return table(
                "OperatorCode",
                Version=1 + (kind == "BROADCAST_TO"),
                BuiltinCode=number,
                DeprecatedBuiltinCode=min(number, 127),
                CustomCode=custom,
            )

        graph = table(
            "SubGraph",
            Tensors=tables([tensor(**fields) for fields in self.tensors]),
            Operators=tables([operator(place, *parts) for place, parts in enumerate(self.operators)]),
            Inputs=self.inputs,
            Outputs=self.outputs,
        )
        model = table(
            "Model",
            Version=3,
            Subgraphs=tables([graph]),
            OperatorCodes=tables([code(kind) for kind, *_ in self.operators]),
            Buffers=tables([table("Buffer", **fields) for fields in buffers]),
        )
        builder.Finish(model, b"TFL3")
        return bytes(builder.Output())
