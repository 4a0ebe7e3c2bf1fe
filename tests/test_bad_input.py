"""Spoilt files and absurd sizes are refused quickly, and large graphs cost no more than their size."""

import cProfile
import itertools
import pstats
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_exports import parse_model

import palmtop
from palmtop import SettingsError, UnsupportedError
from palmtop.backends.cpu import machine
from palmtop.graph import dims
from palmtop.options import ProfileOptions

_COMPILE_AND_RUN_EACH = """
import sys
from contextlib import suppress
from pathlib import Path
import mutations, numpy, palmtop

folder, refused = Path(sys.argv[1]), 0
for seed in range(85):
    print(seed, flush=True)
    (folder / "model.onnx").write_bytes(mutations.spoilt_onnx(seed))
    checkpoints = [mutations.spoil_checkpoint(mutations.save_bert(folder / "bert"), seed)] * (seed < 20)
    for path in folder / "model.onnx", *checkpoints:
        try:
            with palmtop.compile(path, threads=1) as model:
                shapes = {x.name: [8 if isinstance(n, str) else min(n, 64) for n in x.shape] for x in model.inputs}
                model.run({name: numpy.ones(shape, bool) for name, shape in shapes.items()})
        except palmtop.PalmtopError:
            refused += 1
assert 30 < refused < 90, refused
"""


@pytest.mark.slow
def test_a_spoilt_file_runs_or_is_refused_under_a_memory_cap(tmp_path, monkeypatch):
    """The output ends with the seed that failed."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    subprocess.run(
        [sys.executable, "-c", _COMPILE_AND_RUN_EACH, tmp_path],
        cwd=Path(__file__).with_name("support"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)),
        check=True,
    )


def repeated(step, count):
    """`step` reads {x}, and gives {y}. {i} makes other names its own."""
    names = ["x", *(f"x{i}" for i in range(1, count)), "y"]
    return "\n".join(step.format(x=x, y=y, i=i) for i, (x, y) in enumerate(itertools.pairwise(names)))


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("float[1048576, 1048576, 2] x", "y = Relu(x)", r"input 'x'.* 2\*\*40 elements"),
        ("float[0, 4611686018427387904] x", "y = Relu(x)", r"2\*\*40 elements"),
        (f"float[{','.join('1' * 17)}] x", "y = Relu(x)", "17 axes, and the limit is 16"),
        ("float[n] x", repeated("{y} = Concat<axis=0>({x}, {x})", 70), r"Concat at 'x41'.* 2\*\*40 elements"),
        ("float[n, 1, h] x", "y = MaxPool<kernel_shape=[1], strides=[4611686018427387904]>(x)", "limit is 65536"),
        (
            "float[1, 1, n] x",
            repeated("c{i} = Concat<axis=2>({x}, {x}) {y} = MaxPool<kernel_shape=[1], strides=[3]>(c{i})", 500),
            "too many steps; export the model with fixed sizes",
        ),
    ],
    ids=["elements", "empty", "axes", "doubling", "stride", "nesting"],
)
def test_an_absurd_model_is_refused_with_the_limit(inputs, body, message):
    with pytest.raises(UnsupportedError, match=message):
        palmtop.compile(parse_model(inputs, body))


def test_a_size_cannot_grow_without_end():
    size = dims.symbol("a") + dims.symbol("b") + dims.symbol("c")
    with pytest.raises(UnsupportedError, match="too many steps"):
        for _ in range(30):
            size *= size + 1


def test_functions_are_counted_before_they_are_inlined():
    def with_functions(bodies):
        header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
        functions = " ".join(f"{header} F{i} (a) => (c) {{ {body} }}" for i, body in enumerate(bodies))
        return parse_model("float[n] x", "y = local.F0(x)", functions=functions)

    doubling = [f"b = local.F{i}(a) c = local.F{i}(b)" for i in range(1, 31)]
    with pytest.raises(UnsupportedError, match="1,073,741,824 nodes, and the limit is 100,000"):
        palmtop.compile(with_functions([*doubling, "c = Relu(a)"]))
    with pytest.raises(palmtop.ModelError, match="F0 calls itself"):
        palmtop.compile(with_functions(["c = local.F0(a)"]))


@pytest.mark.parametrize(("start", "end", "step"), [(1, 2**63 - 1, 2**63 - 1), (-1, -(2**63), -(2**63))])
def test_a_slice_with_a_huge_step_takes_one_element(start, end, step):
    model = parse_model("float[n, 2] x", "y = Slice(x, a, b, axes, c)", a=[start], b=[end], c=[step], axes=[0])
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    np.testing.assert_array_equal(palmtop.compile(model).run({"x": x})["y"], x[[start]])


def test_1500_pads_become_one_window():
    body = repeated("{y} = Pad({x}, pads)", 1500) + " z = Conv(y, w)"
    model = parse_model("float[1, 1, 2] x", body, "z", pads=[0, 0, 1, 0, 0, 0], w=np.ones((1, 1, 2), np.float32))
    assert palmtop.compile(model).run({"x": [[[1, 2]]]})["z"].ravel().tolist() == [0] * 1499 + [1, 3]


def chain(count):
    body = repeated("m{i} = MatMul({x}, w) t{i} = Tanh(m{i}) {y} = Add(t{i}, {x})", count)
    return parse_model("float[n, 4] x", body, w=np.eye(4, dtype=np.float32))


def fan(count):
    body = " ".join(f"a{i} = Add(x, w{i}) y{i} = Softmax(a{i})" for i in range(count))
    weights = {f"w{i}": np.full(4, i + 1, np.float32) for i in range(count)}
    return parse_model("float[n, 4] x", body, ", ".join(f"y{i}" for i in range(count)), **weights)


def join_and_split(count):
    weights = {f"w{i}": np.full(4, i + 1, np.float32) for i in range(count)}
    parts, outputs = (", ".join(f"{letter}{i}" for i in range(count)) for letter in "ay")
    body = " ".join(f"a{i} = Add(x, w{i})" for i in range(count))
    body += f" c = Concat<axis=1>({parts}) {outputs} = Split<axis=1, num_outputs={count}>(c)"
    return parse_model("float[n, 4] x", body, outputs, **weights)


@pytest.mark.slow
@pytest.mark.parametrize("make", [chain, fan, join_and_split])
def test_ten_times_the_nodes_take_ten_times_the_work(make, monkeypatch):
    """Counted in calls and in the longest function's lines, since LLVM's time grows faster than that."""

    def stop_before_llvm(assembly, *arguments, **options):
        raise StopIteration(max(function.count("\n") for function in assembly.split("\ndefine ")))

    def work(model: onnx.ModelProto):
        with cProfile.Profile() as profile, pytest.raises(StopIteration) as stopped:
            palmtop.compile(model)
        return pstats.Stats(profile).total_calls, stopped.value.value

    monkeypatch.setattr(machine, "emit_object", stop_before_llvm)
    _, (calls, lines), (more_calls, more_lines) = (work(make(count)) for count in (1, 65, 650))
    assert more_calls < 10.5 * calls and more_lines < 1.5 * lines


@pytest.mark.parametrize(
    "options",
    [
        {"iterations": 10**12},
        {"warmup": 10**400},
        {"mode": "realtime", "fps": 1e-300},
        {"mode": "realtime", "fps": float("inf")},
        {"mode": "realtime", "fps": float("nan")},
        {"duration": 10**400},
    ],
)
def test_an_absurd_option_is_refused_with_the_limit(options):
    with pytest.raises(SettingsError, match=f"--{list(options)[-1]} must be (at most|at least|a number above) "):
        ProfileOptions(**options).checked()
