"""The backends that read ONNX."""

import itertools
import os
import subprocess
import sys

import numpy as np
import onnx
import op_cases
import pytest
from onnx_exports import parse_model, run_onnxruntime
from op_cases import SIZES, Case, assert_matches

import palmtop
from palmtop import PalmtopError
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.external.common import engine
from palmtop.backends.settings import Settings
from palmtop.graph import interpret

RANDOM = np.random.default_rng(0)
WEIGHTS = {"table": RANDOM.standard_normal((7, 64), np.float32), "w": RANDOM.standard_normal((64, 64), np.float32)}
IDS = {"ids": RANDOM.integers(7, size=(2, 5))}


@pytest.fixture(params=["onnxruntime", "openvino"])
def backend(request):
    return request.param


def embedding(last="Identity", opset=18):
    body = f'rows = Gather(table, ids) ["/dense/MatMul"] wide = MatMul(rows, w) y = {last}(wide)'
    return parse_model("int64[batch, length] ids", body, opset=opset, **WEIGHTS)


def saved(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


@pytest.mark.parametrize("build", [op_cases.linear_epilogues, op_cases.attention, op_cases.convolutions])
def test_a_written_graph_gives_the_numpy_meaning_at_every_size(backend, build):
    case = Case()
    graph = case.graph(build)
    with compile_graph(graph, Settings(backend)) as model:
        for sizes in SIZES[1], SIZES[0], SIZES[1]:
            outputs = model.run(inputs := case.inputs(sizes))
            for name, expected in interpret(graph, inputs).items():
                assert_matches(outputs[name], expected, where=f"{name} at {sizes}")


@pytest.mark.parametrize("model", [embedding("NonZero"), embedding(opset=9)], ids=["op", "opset"])
def test_a_file_that_palmtop_refuses_runs_as_it_is(backend, model, tmp_path):
    with pytest.raises(PalmtopError):
        palmtop.compile(path := saved(model, tmp_path))
    for source in path, tmp_path, model:
        with palmtop.compile(source, backend=backend, threads=1) as compiled:
            assert compiled.inputs[0].table_rows == 7
            assert_matches(compiled.run(IDS)["y"], run_onnxruntime(model, IDS)["y"])


def test_generated_ids_fit_a_table_that_only_some_of_them_index():
    body = "first = Slice(ids, zero, one) a = Gather(table, first) b = Gather(w, ids) y = Add(a, b)"
    with palmtop.compile(
        parse_model("int64[n] ids", body, zero=[0], one=[1], **WEIGHTS), backend="onnxruntime"
    ) as model:
        assert model.inputs[0].table_rows == 7


def test_an_index_outside_its_table_is_named(backend):
    with palmtop.compile(embedding(), backend=backend, threads=1) as model:
        assert_matches(model.run({"ids": [[-7]]})["y"], model.run({"ids": [[0]]})["y"])
        for value in 7, -8, 2**40:
            with pytest.raises(PalmtopError, match=f"ids holds {value}, but the table table has rows 0 to 6"):
                model.run({"ids": [[0, value]]})
    case = Case()
    written = compile_graph(case.graph(op_cases.gathers), Settings(backend))
    with pytest.raises(PalmtopError, match="x0 holds -1"):
        written.run(case.inputs((1, 1, 1)) | {"x0": [[-1]]})


def test_results_outlive_the_next_call(backend):
    with palmtop.compile(embedding(), backend=backend, threads=1) as model:
        first = model.run({"ids": [[1]]})["y"]
        model.run({"ids": np.broadcast_to(2, (1, 1))})
    assert_matches(first, (WEIGHTS["table"][1] @ WEIGHTS["w"])[None, None])


def test_an_engines_errors_are_palmtops(backend):
    unknown = parse_model("float[n] x", "y = local.Mystery(x)")
    with pytest.raises(PalmtopError, match=r"cannot load this model.*Mystery"):
        palmtop.compile(unknown, backend=backend, threads=1)
    pairs = parse_model("float[n] x, float[m] z", "both = Mul(x, z) y = NonZero(both)")
    with palmtop.compile(pairs, backend=backend, threads=1) as model:
        with pytest.raises(PalmtopError, match="could not run these inputs"):
            model.run({"x": [1.0, 2.0], "z": [1, 2, 3]})
        assert model.run({"x": [0.0, 2.0], "z": [1, 2]})["y"].tolist() == [[1]]


def test_external_weights_are_checked_first_and_watched(backend, tmp_path):
    path = saved(embedding("NonZero"), tmp_path, save_as_external_data=True, location="weights")
    assert [palmtop.compile(path, backend=backend, threads=1).from_cache for _ in range(2)] == [False, True]
    os.truncate(tmp_path / "weights", 2000)
    with pytest.raises(PalmtopError, match="which has only 2,000"):
        palmtop.compile(path, backend=backend, threads=1)


def test_openvino_refuses_an_integer_that_it_would_cut_short():
    with palmtop.compile(parse_model("int64[n] x", "y = Neg(x)"), backend="openvino", threads=1) as model:
        assert model.run({"x": np.array([2**31 - 1])})["y"] == 1 - 2**31
        with pytest.raises(PalmtopError, match="x holds a value that does not fit"):
            model.run({"x": np.array([2**31])})


def test_each_precision_that_is_offered_is_what_runs(backend):
    exact = run_onnxruntime(embedding(), IDS)["y"]
    offered = find_backend(backend).capabilities().precisions
    for precision in offered:
        with palmtop.compile(embedding(), backend=backend, precision=precision, threads=1) as model:
            result = model.run(IDS)["y"]
        assert_matches(result, exact, precision)
        assert (np.abs(result - exact).max() > 1e-4) == (precision != "fp32")
    for precision in "int4", "auto":
        with pytest.raises(PalmtopError, match=f"Use one of: {', '.join(offered)}"):
            palmtop.compile(embedding(), backend=backend, precision=precision)


def test_int8_is_refused_where_it_would_change_nothing():
    with pytest.raises(PalmtopError, match="none was found"):
        palmtop.compile(parse_model("float[3] x", "y = Relu(x)"), backend="onnxruntime", precision="int8")


def test_openvino_never_uses_fewer_threads_than_asked():
    with pytest.raises(PalmtopError, match="threads here, not 256"):
        palmtop.compile(embedding(), backend="openvino", threads=256).run(IDS)


def test_the_engines_profile_has_the_models_layer_names(backend):
    with palmtop.compile(embedding("Softmax"), backend=backend, threads=1) as model:
        for _ in range(2):
            assert sum(span.seconds for span in model.trace({"ids": np.ones((8, 99), int)}) if span.layer == "dense")


def test_a_missing_engine_names_its_extra(backend, monkeypatch):
    monkeypatch.setattr(engine, "find_spec", lambda module: None)
    with pytest.raises(PalmtopError, match=rf"pip install 'palmtop\[{backend}\]'"):
        palmtop.compile(embedding(), backend=backend)


@pytest.mark.slow
def test_a_second_start_imports_only_the_engine_and_leaves_no_identifier(backend, tmp_path):
    path, home = saved(embedding(), tmp_path), tmp_path / "home"
    home.mkdir()
    palmtop.compile(path, backend=backend, threads=1).close()
    script = f"""
import sys, palmtop
palmtop.compile(sys.argv[1], backend="{backend}", threads=1).run({{"ids": [[1]]}})
print(*{{"onnx", "llvmlite", "palmtop.graph", "openvino_telemetry", "openvino.tools.ovc"}} & {{*sys.modules}})
"""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    ran = subprocess.run(
        [sys.executable, "-c", script, path], env=variables | {"HOME": str(home)}, capture_output=True, check=True
    )
    assert (ran.stdout.split(), list(home.iterdir())) == ([], [])


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_onnx_runtime_starts_the_threads_that_were_asked_for():
    models, counts = [], []
    for threads in 1, 1, 4:
        models.append(palmtop.compile(embedding(), backend="onnxruntime", threads=threads))
        counts.append({*os.listdir("/proc/self/task")})  # noqa: PTH208
    assert [len(after - before) for before, after in itertools.pairwise(counts)] == [0, 3]  # beside the caller's


def test_a_forked_child_gets_an_error_rather_than_a_hang(backend, monkeypatch):
    with palmtop.compile(embedding(), backend=backend, threads=1) as model, monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        with pytest.raises(PalmtopError, match="Compile the model in the child"):
            model.run(IDS)
