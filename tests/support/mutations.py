"""Small valid models, and seeded ways to spoil them as a faulty exporter, editor or download would."""

import json
import random

import numpy as np
import onnx
from onnx import numpy_helper
from safetensors.numpy import save_file

ODD_NUMBERS = (0, 1, -1, 2, 3, -2, 7, 64, 1000, 2**16, 10**6, 2**31 - 1, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63))
ODD_VALUES = (*ODD_NUMBERS, 10**30, 0.5, 1e300, "", "x", None, True, [], [1], {})
_IMAGE, _ROWS = "float[n, 4, h, w] x", "float[n, 6, 8] x"
_MODELS = (
    (_IMAGE, "y = Conv<pads=[1,1,1,1], strides=[2,1], dilations=[1,2], group=1>(x, W4_4_3_3, W4)"),
    (_IMAGE, "c = Conv<pads=[1,1,1,1], group=4>(x, W4_1_3_3) y = BatchNormalization(c, W4, W4, W4, W4)"),
    (_IMAGE, "y = ConvTranspose<strides=[2,2], pads=[0,0,1,1], output_padding=[1,1]>(x, W4_2_2_2)"),
    (_IMAGE, "y = MaxPool<kernel_shape=[2,3], strides=[2,2], pads=[0,1,0,1], dilations=[1,1], ceil_mode=1>(x)"),
    (_IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=0>(x)"),
    (_IMAGE, 'y = Resize<mode="linear">(x, , , I1_4_6_6)'),
    (_IMAGE, 'p = Pad<mode="reflect">(x, I0_0_1_1_0_0_1_1) y = Pad(p, I0_0_2_0_0_0_0_1)'),
    (_IMAGE, "d = DepthToSpace<blocksize=2>(x) y = SpaceToDepth<blocksize=2>(d)"),
    (_IMAGE, "g = GlobalAveragePool(x) f = Flatten<axis=1>(g) y = Gemm<transB=1>(f, W3_4, W3)"),
    (_ROWS, "m = MatMul(x, W8_8) t = Transpose<perm=[0,2,1]>(m) s = MatMul(x, t) y = Softmax<axis=2>(s)"),
    (_ROWS, "l = LayerNormalization<axis=2>(x, W8, W8) r = Reshape(l, I0_3_16) y = ReduceMean<keepdims=0>(r, I1)"),
    (_ROWS, "s = Slice(x, I1_0, I5_8, I1_2, I2_3) t = Tile(s, I1_2_3) y = Concat<axis=1>(t, t)"),
    (_ROWS, "a, b = Split<axis=2, num_outputs=2>(x) u = Unsqueeze(a, I1) e = Expand(u, I1_3_1_1) y = CumSum(e, S2)"),
    (_ROWS, "g = Gather<axis=1>(x, I0_5_2) a = ArgMax<axis=2>(g) d = Div(a, I2) y = Mod(d, I3)"),
    (_ROWS, "r = Range(S0, S8, S1) c = Cast<to=1>(r) z = ConstantOfShape(I6_1) a = Sum(x, c, z) y = Trilu(a, S1)"),
    ("int64[n, 5] x", "g = Gather(W7_8, x) o = OneHot<axis=2>(x, S8, W2) y = Add(g, o)"),
    ("int64[n, 5] x", "p = Pow(x, I2) d = Div(I7, p) y = GatherElements<axis=1>(d, x)"),
)


def spoilt_onnx(seed):
    """The bytes of a file. Most stay valid protobuf, so that they get far."""
    chance = random.Random(seed)
    model = _parsed(*_MODELS[seed % len(_MODELS)])
    if chance.random() < 0.5:
        for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 4, 8, 8), strict=False):
            dim.dim_value = dim.dim_value or size
    if chance.random() < 0.15:
        return _spoilt_bytes(model.SerializeToString(), chance)
    for _ in range(chance.choice((1, 1, 2))):
        chance.choice(_edits(model.graph, chance))(chance.choice(ODD_NUMBERS))
    return model.SerializeToString()


def save_bert(folder):
    config = {"model_type": "bert", "vocab_size": 5, "hidden_size": 8, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "intermediate_size": 8, "max_position_embeddings": 8, "type_vocab_size": 2}
    config |= {"layer_norm_eps": 1e-12, "hidden_act": "gelu", "architectures": ["BertModel"], "pad_token_id": 0}
    tables = {"word": 5, "position": 8, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, 8) for name, rows in tables.items()}
    linears = [f"attention.self.{name}" for name in ("query", "key", "value")]
    linears += [f"{name}.dense" for name in ("attention.output", "intermediate", "output")]
    layers = {f"encoder.layer.0.{name}": (8, 8) for name in linears}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        layers[f"{name}.LayerNorm"] = (8,)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": (8,)}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: np.ones(shape, np.float32) for name, shape in shapes.items()}, folder / "model.safetensors")
    return folder


def spoil_checkpoint(folder, seed):
    chance = random.Random(seed)
    if chance.random() < 0.6:
        config = json.loads((folder / "config.json").read_text())
        config[chance.choice(list(config))] = chance.choice(ODD_VALUES)
        (folder / "config.json").write_text(json.dumps(config))
    else:
        path = folder / chance.choice(("config.json", "model.safetensors"))
        path.write_bytes(_spoilt_bytes(path.read_bytes(), chance))
    return folder


def _parsed(inputs, body):
    """W4_3 is a weight of that shape, I4_3 a list of those integers, and S4 a scalar."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> test ({inputs}) => (y) {{ {body} }}')
    for name in dict.fromkeys(name for node in model.graph.node for name in node.input if name[:1].isupper()):
        numbers = np.array(name[1:].split("_"), np.int64)
        value = np.ones(numbers, np.float32) if name[0] == "W" else numbers if name[0] == "I" else numbers[0]
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def _edits(graph, chance):
    def set_one(values):
        return lambda number: values.__setitem__(chance.randrange(len(values)), number)

    def set_value(tensor):
        def edit(number):
            if len(tensor.raw_data) >= 8:
                values = np.frombuffer(tensor.raw_data, np.int64).copy()
                set_one(values)(number)
                tensor.raw_data = values.tobytes()

        return edit

    def rewire(number):
        set_one(chance.choice(graph.node).input)(chance.choice([x for node in graph.node for x in node.input] + ["y"]))

    declared = graph.input[0].type.tensor_type
    edits = [rewire, lambda number: setattr(declared, "elem_type", number % 17)]
    edits += [lambda number: setattr(chance.choice(declared.shape.dim), "dim_value", number)] * 3
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        edits.append(set_one(attribute.ints) if attribute.ints else lambda n, of=attribute: setattr(of, "i", n))
    edits += [set_value(tensor) for tensor in graph.initializer if tensor.data_type == tensor.INT64] * 2
    return edits + [set_one(tensor.dims) for tensor in graph.initializer if tensor.dims][:1]


def _spoilt_bytes(whole, chance):
    place = chance.randrange(len(whole))
    return whole[:place] + (b"" if chance.random() < 0.3 else chance.randbytes(1) + whole[place + 1 :])
