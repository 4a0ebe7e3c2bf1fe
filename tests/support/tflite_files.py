"""A small .tflite file, written with LiteRT's own schema: an embedding and a linear layer."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

ROWS, WIDTH, COLUMNS = 7, 16, 5
TABLE, WEIGHT = (np.random.default_rng(0).standard_normal((n, WIDTH), np.float32) for n in (ROWS, COLUMNS))


def expected(ids):
    return TABLE[ids] @ WEIGHT.T


def write_tflite(path, *, quantised=False):
    """It takes `ids` of any batch and length, and gives `scores`."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.tensors, graph.operators = [], []

    def tensor(shape, dtype, data=None):
        made = schema.TensorT()
        made.name, made.type = f"tensor{len(graph.tensors)}", getattr(schema.TensorType, np.dtype(dtype).name.upper())
        made.shape, made.shapeSignature = [abs(size) for size in shape], list(shape)
        if data is not None:
            made.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(data.astype(dtype).tobytes(), np.uint8)
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    def operator(kind, options, inputs, output):
        code, made = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, kind)
        made.opcodeIndex, made.inputs, made.outputs = len(model.operatorCodes), inputs, [output]
        made.builtinOptions = options
        made.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        model.operatorCodes.append(code)
        graph.operators.append(made)
        return output

    def named(name, slot):
        entry = schema.TensorMapT()
        entry.name, entry.tensorIndex = name, slot
        return [entry]

    ids, table = tensor((-1, -1), np.int32), tensor(TABLE.shape, np.float32, TABLE)
    scale = np.abs(WEIGHT).max() / 127
    weight = tensor(WEIGHT.shape, *((np.int8, np.rint(WEIGHT / scale)) if quantised else (np.float32, WEIGHT)))
    if quantised:
        parameters = graph.tensors[weight].quantization = schema.QuantizationParametersT()
        parameters.scale, parameters.zeroPoint = [scale], [0]
    rows = operator("GATHER", schema.GatherOptionsT(), [table, ids], tensor((-1, -1, WIDTH), np.float32))
    options = schema.FullyConnectedOptionsT()
    options.keepNumDims = True
    scores = operator("FULLY_CONNECTED", options, [rows, weight, -1], tensor((-1, -1, COLUMNS), np.float32))
    graph.inputs, graph.outputs = [ids], [scores]
    signature = schema.SignatureDefT()
    signature.signatureKey, signature.inputs, signature.outputs = "main", named("ids", ids), named("scores", scores)
    model.signatureDefs = [signature]

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path
