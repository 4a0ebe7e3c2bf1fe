"""ONNX files as they turn up: with weights inside or beside them, damaged, or beyond what palmtop runs."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx_exports import parse_model

from palmtop.errors import ModelError, PalmtopError, UnsupportedError
from palmtop.graph import interpret
from palmtop.importers.onnx import load
from palmtop.passes import optimize

WEIGHT = np.random.default_rng(0).standard_normal((32, 16), np.float32)


def product(weight=WEIGHT):
    return parse_model(f"float[n, {len(weight)}] x", "y = MatMul(x, w)", w=weight)


def save(folder, location=None):
    """Saves `product()`, with its weight said to be at `location` if there is one. It is always in `weights`."""
    folder.mkdir(parents=True, exist_ok=True)
    model = product()
    if location:
        (folder / "weights").write_bytes(WEIGHT.tobytes())
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, WEIGHT.nbytes)
        model.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def check_runs(source):
    graph, files = load(source)
    np.testing.assert_array_equal(interpret(optimize(graph), {"x": np.eye(32, dtype=np.float32)})["y"], WEIGHT)
    return files


def test_every_file_read_is_listed(tmp_path):
    assert check_runs(product()) == ()
    assert check_runs(save(tmp_path)) == (tmp_path / "model.onnx",)
    assert check_runs(save(tmp_path, "weights")) == (tmp_path / "model.onnx", tmp_path / "weights")


def test_weights_inside_the_file_stay_there_until_read(tmp_path):
    weight = np.ones((1024, 2048), np.float32)
    onnx.save(product(weight), tmp_path / "model.onnx")
    tracemalloc.start()
    graph = optimize(load(tmp_path / "model.onnx")[0])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weight.nbytes / 10
    np.testing.assert_array_equal(graph.outputs["y"].inputs[1].load(), weight.T)


def test_missing_external_data(tmp_path):
    with pytest.raises(ModelError, match=r"'w' needs 2,048 bytes of .*absent, which is missing"):
        load(save(tmp_path, "absent"))


def test_cut_external_data(tmp_path):
    path = save(tmp_path, "weights")
    (tmp_path / "weights").write_bytes(bytes(100))
    with pytest.raises(ModelError, match=r"'w' needs 2,048 bytes of .*weights, which has only 100"):
        load(path)


@pytest.mark.parametrize("location", ["../other/weights", "{root}/other/weights", "link"])
def test_external_data_outside_the_folder(tmp_path, location):
    save(tmp_path / "other", "weights")
    path = save(tmp_path / "model", location.format(root=tmp_path))
    (path.parent / "link").symlink_to("../other/weights")
    with pytest.raises(ModelError, match="outside the model's folder"):
        load(path)


@pytest.mark.parametrize("has_shared_store", [False, True])
def test_links_of_the_hub_cache(tmp_path, has_shared_store):
    blobs = save(tmp_path / "models--a--b/blobs", "weights").parent
    snapshot = tmp_path / "models--a--b/snapshots/commit/onnx"
    snapshot.mkdir(parents=True)
    for name in ("model.onnx", "weights"):
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
        if has_shared_store:
            (tmp_path / "blobs" / name[:2]).mkdir(parents=True)
            (blobs / name).symlink_to((blobs / name).rename(tmp_path / "blobs" / name[:2] / name))
    check_runs(snapshot / "model.onnx")


def test_a_proto_cannot_have_external_data(tmp_path):
    with pytest.raises(ModelError, match="Pass the path"):
        load(onnx.load(save(tmp_path, "weights"), load_external_data=False))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"<!DOCTYPE html>", "not an ONNX file"), (b"\x08\x07", "cut short or not a model")],
)
def test_not_a_model(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load(tmp_path / "model.onnx")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = tmp_path / "model.onnx"
    model = product()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in [*range(100), *range(len(whole) - 100, len(whole))]:
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError):
            load(path)


def test_a_changed_byte_loads_or_is_refused(tmp_path):
    body = "s = Shape(x) t = Transpose<perm=[1, 0]>(x) r = Reshape(t, s) c = Cast<to=1>(r) y = Gemm<transB=1>(c, w)"
    whole = parse_model("float[n, 2] x", body, w=WEIGHT[:2, :2]).SerializeToString()
    refused = 0
    for place in range(len(whole)):
        for bit in (0x01, 0x08, 0x80):
            (tmp_path / "model.onnx").write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            try:
                optimize(load(tmp_path / "model.onnx")[0])
            except PalmtopError:
                refused += 1
    assert refused > len(whole)


def test_a_tensor_shorter_than_its_shape():
    model = product()
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ModelError, match="tensor 'w' does not fit"):
        load(model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Add(x, absent)", "'absent', which nothing produces"),
        ("y = Add(x)", "Add node 'y' is not valid"),
        ("y = Softmax<axis=5>(x)", "no axis 5"),
    ],
)
def test_invalid_graphs(body, message):
    with pytest.raises(ModelError, match=message):
        load(parse_model("float[n] x", body))


@pytest.mark.parametrize("opset", [10, onnx.defs.onnx_opset_version() + 1])
def test_opsets_out_of_range(opset):
    with pytest.raises(UnsupportedError, match=f"opset {opset}"):
        load(parse_model("float[n] x", "y = Relu(x)", opset=opset))


def test_all_that_is_unsupported_is_named_at_once():
    body = """
        [first] a = NonZero(x)  [fine] b = Cast<to=1>(a)  [second] c = local.Mystery(b)  [third] d = local.Mystery(c)
        [fourth] e = Reshape(x, shape)  [fifth] f = Relu<novelty=1>(x)  [unread] g = Unique(x)  y = Sum(d, e, f)
    """
    with pytest.raises(UnsupportedError) as caught:
        load(parse_model("float[n] x, int64[1] shape", body))
    assert sorted(str(caught.value).splitlines()[1:]) == [
        "  NonZero at 'first': the shape of its result depends on values computed at run time",
        "  Relu at 'fifth': attribute novelty is not supported",
        "  Reshape at 'fourth': the shape of its result depends on values computed at run time",
        "  local.Mystery at 'second', 'third': this op is not supported",
    ]
