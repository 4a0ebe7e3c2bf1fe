"""The shell of the C API, called in this process."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import op_cases
import psutil
import pytest
import xxhash
from exports import LONGEST, ROWS, ApiError, CModel, Tensor, compile_c, text_graph

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.errors import UnsupportedError
from palmtop.exporting.library import build_library
from palmtop.exporting.toolchain import C_SOURCES
from palmtop.graph import FLOAT32, Graph, Input, interpret, ops, symbol

pytestmark = pytest.mark.slow

IDS = np.arange(12).reshape(2, 6)


@pytest.fixture(scope="module")
def model(text_library):
    with CModel(text_library, threads=2) as model:
        yield model


def assert_right(outputs, graph, ids, mask=None):
    expected = interpret(graph, {"ids": ids, "mask": np.ones(ids.shape, np.float32) if mask is None else mask})
    assert list(outputs) == list(expected)
    for name, array in expected.items():
        op_cases.assert_matches(outputs[name], array)


def changed(tensor, **fields):
    for field, value in fields.items():
        setattr(tensor, field, value)
    return tensor


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("convert", [np.int64, np.int32, np.uint8, np.uint64, unaligned])
def test_ids_are_converted_and_the_mask_has_a_default(model, text_graph, convert):
    assert_right(model.run({"ids": convert(IDS)}), text_graph, IDS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, bool])
def test_inputs_go_by_name_or_by_position(model, text_graph, dtype):
    mask = (IDS % 2).astype(dtype)
    for inputs in {"mask": mask, "ids": IDS}, [Tensor.of(None, IDS), Tensor.of(None, mask)]:
        assert_right(model.run(inputs), text_graph, IDS, mask.astype(np.float32))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"ids": IDS + ROWS - 1}, r"ids holds \d+, but the table has rows 0 to 49"),
        ({"ids": -IDS}, r"ids holds -\d+, but"),
        ({"ids": np.full((1, 1), 2**40)}, "ids holds 1099511627776, but"),
        ({"ids": np.full((1, 1), 2**63, np.uint64)}, "ids holds 9223372036854775808, which does not fit"),
        ({"ids": IDS.astype(np.float32)}, "ids holds float32 values, but the model takes int64"),
        ({"ids": IDS[0]}, r"ids has shape \[6\], but the model takes ids \(int64, \[batch, length\]\)"),
        ({"ids": np.zeros((1, LONGEST + 1), int)}, "length of 41, but the model takes at most 40"),
        ({"ids": np.zeros((1, 0), int)}, "length of 0, but the model takes at least 1"),
        ({"ids": IDS, "mask": np.ones((2, 5))}, "mask has a length of 5, but it is already 6"),
        ({"mask": np.ones((2, 5))}, "The input ids is missing"),
        ({}, "The input ids is missing"),
        ({"%s%n": IDS}, "no input called '%s%n'. The model takes: ids"),
        ([Tensor.of("ids", IDS)] * 2, "ids is given twice"),
        ([Tensor.of(None, IDS)] * 3, "too many inputs"),
        ([changed(Tensor.of("ids", IDS), bytes=95)], "ids has 95 bytes of data, but its shape and type need 96"),
        ([changed(Tensor.of("ids", IDS), data=None)], "ids has 0 bytes"),
        ([changed(Tensor.of("ids", IDS), type=99)], "no palmtop_type"),
        ([changed(Tensor.of("ids", IDS), type=0)], "ids has no type"),
        ([changed(Tensor.of("ids", IDS), rank=1000)], "ids has shape"),
        ([changed(Tensor.of("ids", IDS), shape=(-2, 6))], "batch of -2"),
        ([changed(Tensor.of("ids", IDS), shape=(2**62, 4))], "not enough memory"),
    ],
)
def test_bad_inputs_are_named_and_the_model_goes_on(model, text_graph, inputs, message):
    with pytest.raises(ApiError, match=message):
        model.run(inputs)
    assert_right(model.run({"ids": IDS}), text_graph, IDS)


def test_bad_buffers_for_outputs_are_refused(model):
    small, enough = (Tensor.of("y", np.zeros(count, np.float32)) for count in (767, 768))
    for outputs, message in [
        ([small, enough], "hidden needs 3072 bytes, but its buffer has 3068"),
        ([Tensor.of("y", unaligned(enough.array)), enough], "not aligned"),
        ([enough, enough], "The output total shares memory with hidden"),
        ([enough] * 3, "has 2 outputs, but there are tensors for 3"),
    ]:
        with pytest.raises(ApiError, match=message):
            model.run({"ids": IDS}, outputs)
    with pytest.raises(ApiError, match="The output hidden shares memory with mask"):
        model.run({"ids": IDS, "mask": enough.array[-12:].reshape(2, 6)}, [enough, small])


def test_a_caller_may_ask_for_only_the_first_outputs(model, text_graph):
    expected = model.run({"ids": IDS})["hidden"]
    outputs = model.run({"ids": IDS}, [Tensor.of("hidden", np.zeros_like(expected))])
    np.testing.assert_array_equal(outputs["hidden"], expected)


def test_threads_share_a_model_over_many_shapes(model, text_graph):
    rng = np.random.default_rng(0)
    feeds = [rng.integers(ROWS, size=(batch, length)) for batch in range(13) for length in range(1, LONGEST + 1)]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda ids: model.run({"ids": ids}), feeds))
    for ids, outputs in zip(feeds, results, strict=True):
        assert_right(outputs, text_graph, ids)


def test_workers_sleep_when_idle_and_end_with_the_model(text_library):
    process = psutil.Process()
    before = {thread.id for thread in process.threads()}

    def workers_seconds():
        return [thread.user_time + thread.system_time for thread in process.threads() if thread.id not in before]

    with CModel(text_library, threads=3) as model:
        model.run({"ids": np.zeros((30, 30), int)})
        used = workers_seconds()
        time.sleep(1)
        assert len(used) == 2
        assert sum(workers_seconds()) - sum(used) < 0.05
    assert not workers_seconds()


@pytest.mark.parametrize("offset", [0, 4, 1])
def test_weights_from_a_buffer_at_any_address(text_library, text_graph, offset):
    weights = np.frombuffer(bytes(offset) + text_library.weights.read_bytes(), np.uint8)[offset:]
    for cap in "", "sse4":  # one of them repacks
        with CModel(text_library, weights, options=[f"instruction_set={cap}"]) as model:
            assert_right(model.run({"ids": IDS}), text_graph, IDS)


def test_other_weights_are_refused(text_library, tmp_path):
    other = build_library(text_graph(seed=1), Settings(), text_library.platform, tmp_path)
    whole = text_library.weights.read_bytes()
    for name, content in {"cut": whole[:-1], "empty": b"", "long": whole + b"0"}.items():
        (tmp_path / name).write_bytes(content)
    for weights, message in [
        (other.weights, "holds other weights than this library was made for"),
        (np.frombuffer(other.weights.read_bytes(), np.uint8), "The buffer holds other weights"),
        (np.frombuffer(whole[:-1], np.uint8), "cut short"),
        (tmp_path / "cut", f"cut has {len(whole) - 1} bytes, but this model's weights have {len(whole)}. It is cut"),
        (tmp_path / "empty", "has 0 bytes"),
        (tmp_path / "long", "It is from another export"),
        (tmp_path / "absent", "absent is missing or cannot be read"),
        (tmp_path, "missing or cannot be read"),
    ]:
        with pytest.raises(ApiError, match=message):
            CModel(text_library, weights)


def test_damage_is_found_unless_the_app_says_not_to_look(text_library, tmp_path):
    weights, path = np.fromfile(text_library.weights, np.uint8), tmp_path / "flipped"
    weights[weights.size // 2] ^= 1
    weights.tofile(path)
    for damaged, name in (path, "flipped"), (weights, "The buffer"):
        with pytest.raises(ApiError, match=f"{name} is damaged"):
            CModel(text_library, damaged)
        with CModel(text_library, damaged, options=["verify_weights=false"]) as model:
            assert model.run({"ids": IDS})["total"].shape == (2, 1, 64)


def test_the_checksum_is_xxh64(tmp_path):
    compile_c("-O2", "-shared", "-fPIC", "-fno-builtin", C_SOURCES / "checksum.c", "-o", tmp_path / "checksum.so")
    checksum = ctypes.CDLL(tmp_path / "checksum.so").palmtop_checksum
    checksum.restype, data = ctypes.c_uint64, np.random.default_rng(0).bytes(5_000_001)
    for size in *range(100), len(data):
        assert checksum(data, ctypes.c_size_t(size), False) == xxhash.xxh64_intdigest(data[:size])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": ["verify_weights=no"]}, "verify_weights cannot be 'no'. Use one of: false true"),
        ({"threads": -1}, "threads must be from 1 to 256"),
        ({"threads": 257}, "not 257"),
        ({"options": ["colour=red"]}, "no option 'colour=red'. This model has: instruction_set="),
        ({"options": ["instruction_set"]}, "no option"),
        ({"options": ["instruction_set=neon"]}, "no instruction set 'neon'. It has: .*sse4"),
    ],
)
def test_bad_settings(text_library, settings, message):
    with pytest.raises(ApiError, match=message):
        CModel(text_library, **settings)


def test_requirements_and_derived_shapes(tmp_path):
    height = symbol("height")
    x = Input("x", FLOAT32, (height,))()
    graph = Graph((x,), {"y": ops.neg(ops.Slice(0, 0, (height + 1) // 3)(x))}, {"height": height // 4 * 4})
    with CModel(build_library(graph, Settings(), PLATFORMS["linux-x64"], tmp_path)) as model:
        np.testing.assert_array_equal(model.run({"x": np.arange(8.0)})["y"], [0, -1, -2])
        with pytest.raises(ApiError, match="height of 6, but the model takes a multiple of 4"):
            model.run({"x": np.arange(6.0)})


def test_a_rank_that_the_api_cannot_hold_is_refused(tmp_path):
    x = Input("x", FLOAT32, (1,) * 9)()
    with pytest.raises(UnsupportedError, match="x is a float32 tensor of rank 9"):
        build_library(Graph((x,), {"y": ops.neg(x)}), Settings(), PLATFORMS["linux-x64"], tmp_path)
