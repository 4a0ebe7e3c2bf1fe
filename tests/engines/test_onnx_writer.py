import onnx
import pytest
from onnx_exports import run_onnxruntime
from op_cases import CASES, SIZES, Case, assert_matches

from palmtop.backends.onnx_writer import save, to_onnx
from palmtop.graph import interpret


@pytest.mark.parametrize("build", CASES)
def test_onnx_runtime_gives_the_numpy_meaning(build, tmp_path):
    case = Case()
    graph = case.graph(build)
    (path,) = save(to_onnx(graph), tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    for sizes in SIZES[:4]:
        inputs = case.inputs(sizes)
        outputs = run_onnxruntime(path, inputs)
        for name, expected in interpret(graph, inputs).items():
            assert_matches(outputs[name], expected, where=f"{graph.outputs[name]} ({name}) at {sizes}")
