"""`--precision auto`. Its timing is scripted here, so that a busy machine cannot change a choice."""

import json
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageEnhance, ImageFilter

import palmtop
from palmtop.accuracy.auto import search, trials
from palmtop.accuracy.auto.calibration import calibrate
from palmtop.accuracy.auto.checks import Checks
from palmtop.accuracy.auto.variations import vary_photographs
from palmtop.accuracy.gate import Criteria
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu.backend import CpuBackend
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.cli import main
from palmtop.compiler import Compilation, Job
from palmtop.graph import FLOAT32, Graph, Input, constant, interpret, ops
from palmtop.hardware import CACHE_PROFILES
from palmtop.inputs.dataset import Dataset
from palmtop.profiling.agreement import measure_agreement

WIDTH, ROWS = 256, 8


@pytest.fixture(autouse=True)
def _scripted_speed(monkeypatch):
    """Of the precisions that the backend offers, int8 is the fastest, and every mix is twice as fast as fp32."""

    def estimate(self, graph, runs, real=CpuBackend.estimate):
        seconds = {"fp32": 4.0, "bf16": 2.0, "int8": 1.0}
        return {node: {name: seconds[name] for name in times} for node, times in real(self, graph, runs).items()}

    monkeypatch.setattr(CpuBackend, "estimate", estimate)
    monkeypatch.setattr(search, "speedup", lambda *arguments: 2.0)


def weight(seed):
    return np.random.default_rng(seed).normal(size=(WIDTH, WIDTH)).astype(np.float32) / 16


def save_chain(path, **weights):
    """Layers with the given names, and a tanh between them so that they stay apart."""
    nodes, x = [], "x"
    for name in weights:
        nodes.append(helper.make_node("MatMul", [x, f"{name}.weight"], [f"{name}.product"], name=name))
        nodes.append(helper.make_node("Tanh", [f"{name}.product"], [x := f"{name}.result"]))
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", ROWS, WIDTH])] for name in ("x", x))
    tensors = [numpy_helper.from_array(value, f"{name}.weight") for name, value in weights.items()]
    graph = helper.make_graph(nodes, "chain", *ends, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def feeds(seed=0, count=32):
    return [{"x": x} for x in np.random.default_rng(seed).normal(size=(count, 1, ROWS, WIDTH)).astype(np.float32)]


def save_feeds(path, given):
    np.savez(path, x=np.concatenate([feed["x"] for feed in given]))
    return path


def agreement_with_onnxruntime(model, path, given):
    session = onnxruntime.InferenceSession(path)
    references = [dict(zip(model.output_names, session.run(None, feed), strict=True)) for feed in given]
    return measure_agreement(given, [model.run(feed) for feed in given], references, real=True)


@pytest.fixture
def chain(tmp_path):
    return save_chain(tmp_path / "chain.onnx", first=weight(1), second=weight(2))


def test_the_fastest_mix_is_taken_if_it_passes(chain):
    model = palmtop.compile(chain, precision="auto", inputs=feeds())
    assert model.choice.layers == {"first": "int8", "second": "int8"} and model.details["products"] == "int8"
    assert (model.choice.inputs, model.choice.num_inputs, model.choice.reason) == ("given arrays", 16, None)
    unseen = agreement_with_onnxruntime(model, chain, feeds()[1::2])
    assert (model.choice.mean, model.choice.worst) == pytest.approx((unseen.mean, unseen.worst), abs=1e-6)
    assert agreement_with_onnxruntime(model, chain, feeds(seed=1)).passes_gate


def test_the_inputs_that_give_the_figures_play_no_part_in_the_choice(chain):
    changed = feeds(count=30)
    changed[1::2] = feeds(seed=1, count=15)
    first, second = (palmtop.compile(chain, precision="auto", inputs=given) for given in (feeds(count=30), changed))
    assert first.choice.reason is None and first.choice.mean != second.choice.mean
    np.testing.assert_equal(first.run(feeds(seed=2)[0]), second.run(feeds(seed=2)[0]))


def outlier_case(tmp_path, cancelling):
    """Two channels 100 times the rest. The weights ignore them, or else read only the small difference of the two."""
    first = weight(1)
    first[:2] = [first[0] * 16, first[0] * -16] if cancelling else 0
    path = save_chain(tmp_path / "outliers.onnx", first=first, second=weight(2), third=weight(3))
    given = feeds(count=64)
    for feed in given:
        feed["x"][..., 1] += (huge := 100 * feed["x"][..., 0])
        feed["x"][..., 0] = huge
    return path, given[:32], given[32:]


def test_int8_takes_outlier_channels_that_the_weights_ignore(tmp_path):
    path, seen, _ = outlier_case(tmp_path, cancelling=False)
    assert agreement_with_onnxruntime(palmtop.compile(path, precision="int8"), path, seen).passes_gate


def test_calibration_lets_int8_take_channels_with_huge_offsets(tmp_path):
    first = weight(1)
    first[1] = -first[0]
    path = save_chain(tmp_path / "offsets.onnx", first=first, second=weight(2))
    seen, unseen = ([{"x": feed["x"] + np.float32(300) * (np.arange(WIDTH) < 2)} for feed in feeds(n)] for n in (0, 1))
    assert not agreement_with_onnxruntime(palmtop.compile(path, precision="int8"), path, unseen).passes_gate
    model = palmtop.compile(path, precision="auto", inputs=seen)
    assert set(model.choice.layers.values()) == {"int8"}
    assert agreement_with_onnxruntime(model, path, unseen).passes_gate


def test_a_layer_that_outlier_channels_ruin_stays_in_float_and_is_named(tmp_path):
    path, seen, unseen = outlier_case(tmp_path, cancelling=True)
    model = palmtop.compile(path, precision="auto", inputs=seen)
    assert model.choice.layers == {"first": "fp32", "second": "int8", "third": "int8"}
    assert agreement_with_onnxruntime(model, path, unseen).passes_gate


def test_a_mix_that_only_the_held_out_inputs_show_to_be_wrong_is_not_taken(tmp_path):
    path, hard, unseen = outlier_case(tmp_path, cancelling=True)
    given = feeds(seed=3)
    given[1::2] = hard[:16]
    model = palmtop.compile(path, precision="auto", inputs=given)
    assert model.choice.layers["first"] == "fp32"
    assert agreement_with_onnxruntime(model, path, unseen).passes_gate


def test_a_metric_holds_the_search_back(chain):
    def is_exact(outputs, references):
        return all(np.array_equal(outputs[name], references[name]) for name in references)

    assert palmtop.compile(chain, precision="auto", inputs=feeds(), metric=lambda *sides: True).choice.reason is None
    choice = palmtop.compile(chain, precision="auto", inputs=feeds(), metric=is_exact).choice
    assert "is_exact has mean 0.00000" in choice.reason


@pytest.mark.parametrize("channels_last", [False, True])
def test_photographs_get_darker_brighter_and_blurred_copies_as_pillow_makes_them(channels_last):
    pixels = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    pixels[:, 50:] //= 4
    pixels[0, :2] = [[0], [255]]
    image, mean, std = Image.fromarray(pixels), np.float32([120, 110, 100]), np.float32([60, 55, 50])

    def preprocessed(image):
        values = ((np.asarray(image) - mean) / std)[None]
        return values if channels_last else values.transpose(0, 3, 1, 2)

    copies = vary_photographs([{"x": preprocessed(image), "mask": np.ones((1, 100, 100), np.int64)}])
    light = ImageEnhance.Brightness(image)
    expected = light.enhance(0.5), light.enhance(1.5), image.filter(ImageFilter.GaussianBlur(1))
    for copy, theirs in zip(copies, expected, strict=True):
        assert np.abs(copy["x"] - preprocessed(theirs)).mean() < 0.04 and copy["mask"].all()
    assert vary_photographs(feeds()) == []


def test_the_choice_survives_darker_photographs_than_it_was_given(tmp_path):
    """Rounding errors follow the distance from the calibrated mean, which in the dark is far more than the signal."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 3, 16, 16] x) => (float[1, 256] y) <int64[2] row = {1, 768}, float glare = {40}> {
            flat = Reshape(x, row)  lit = Mul(stripes, glare)  noisy = Add(flat, lit)  active = Relu(noisy)
            sums = MatMul(active, w)  y = Softsign(sums) }""")
    stripes = (np.arange(768) % 2).astype(np.float32)
    w = random.normal(size=(768, WIDTH)).astype(np.float32) / 100
    w -= np.outer(stripes, stripes @ w / stripes.sum())
    model.graph.initializer.extend([numpy_helper.from_array(w, "w"), numpy_helper.from_array(stripes, "stripes")])
    onnx.save(model, path := tmp_path / "dusk.onnx")
    given = [{"x": x} for x in random.random((30, 1, 3, 16, 16), np.float32)]
    dark = [{"x": x / 8} for x in random.random((30, 1, 3, 16, 16), np.float32)]
    assert agreement_with_onnxruntime(palmtop.compile(path, precision="auto", inputs=given), path, dark).worst > 0.99


def test_it_stays_in_fp32_if_no_mix_passes(tmp_path):
    _, seen, _ = outlier_case(tmp_path, cancelling=True)
    first = weight(1)
    first[:2] = [first[0] * 16, first[0] * -16]
    choice = palmtop.compile(save_chain(tmp_path / "one.onnx", first=first), precision="auto", inputs=seen).choice
    assert choice.layers == {"first": "fp32"} and "no faster mix passes" in choice.reason


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        (None, "no real inputs"),
        (feeds(count=29), "needs 30 real inputs, and had 29"),
        ([*feeds(), {"x": np.full((1, ROWS, WIDTH), np.nan)}], "not finite"),
    ],
)
def test_without_enough_real_inputs_it_stays_in_fp32_and_says_why(chain, inputs, reason):
    model = palmtop.compile(chain, precision="auto", inputs=inputs)
    assert reason in model.choice.reason and model.choice.mean is None
    assert model.choice.layers == {"first": "fp32", "second": "fp32"}
    np.testing.assert_equal(model.run(feeds()[0]), palmtop.compile(chain).run(feeds()[0]))


def test_a_mix_that_is_no_faster_is_dropped(chain, monkeypatch):
    monkeypatch.setattr(search, "speedup", lambda *arguments: 0.9)
    model = palmtop.compile(chain, precision="auto", inputs=feeds())
    assert "no faster" in model.choice.reason and model.details["products"] == "fp32"


def test_speedup_takes_the_best_time_of_each_model(monkeypatch):
    class Scripted:
        now = 0.0

        def __init__(self, *seconds):
            self.seconds = iter(seconds * 100)

        def run(self, feed):
            Scripted.now += next(self.seconds)

    monkeypatch.setattr(trials.time, "perf_counter", lambda: Scripted.now)
    assert trials.speedup(Scripted(9, 1, 9), Scripted(3, 4, 5), [{}]) == 3


@pytest.mark.parametrize(
    ("inputs", "message"),
    [("missing.npz", "Cannot read"), ([], "one or more dicts"), ([{"y": np.zeros(3)}], "no input called 'y'")],
)
def test_bad_inputs_are_refused(chain, inputs, message):
    with pytest.raises(palmtop.InputError, match=message):
        palmtop.compile(chain, precision="auto", inputs=inputs)


def test_the_choice_is_cached_by_the_content_of_arrays(chain):
    first, second = (palmtop.compile(chain, precision="auto", inputs=feeds()) for _ in range(2))
    assert (first.from_cache, second.from_cache) == (False, True) and first.choice == second.choice
    np.testing.assert_equal(first.run(feeds()[0]), second.run(feeds()[0]))
    changed = feeds()
    changed[-1]["x"][0, -1, -1] += 1
    assert not palmtop.compile(chain, precision="auto", inputs=changed).from_cache
    assert palmtop.compile(chain, precision="auto").choice.reason


def test_the_mix_outlives_the_compiled_model_and_builds_the_same_one(chain, monkeypatch):
    job = Job(chain, Settings(precision="auto"), Dataset(feeds()))
    first = Compilation(job)
    expected = first.load().run(feeds()[0])
    first.cache_entry(find_backend("cpu").fingerprint()).unlink()
    monkeypatch.delattr("palmtop.accuracy.auto.choice.search")
    model = Compilation(job).load()
    assert not model.from_cache and model.choice == first.choice and model.details["products"] == "int8"
    np.testing.assert_equal(model.run(feeds()[0]), expected)


def test_an_export_finds_the_mix_that_was_chosen_for_a_phone_with_other_caches(chain, monkeypatch):
    job, android = Job(chain, Settings(precision="auto"), Dataset(feeds())), PLATFORMS["android"]
    tuned = Compilation(job, target=android._replace(caches=CACHE_PROFILES["generic"])).mix
    monkeypatch.delattr("palmtop.accuracy.auto.choice.search")
    assert Compilation(job, target=android).mix.digest() == tuned.digest() and tuned.calibrations


def test_a_changed_input_file_is_searched_again(chain, tmp_path):
    path = save_feeds(tmp_path / "inputs.npz", feeds())
    assert [palmtop.compile(chain, precision="auto", inputs=path).from_cache for _ in range(2)] == [False, True]
    save_feeds(path, feeds(count=40))
    model = palmtop.compile(chain, precision="auto", inputs=path)
    assert not model.from_cache and model.choice.num_inputs == 20


def test_a_folder_is_known_by_its_photographs_alone(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    key = Dataset(tmp_path).key
    (tmp_path / "report.json").write_text("{}")
    assert Dataset(tmp_path).key == key
    Image.new("RGB", (99, 99), "red").save(tmp_path / "a.png")
    edited = Dataset(tmp_path).key
    Image.new("RGB", (8, 8)).save(tmp_path / "b.png")
    assert key != edited != Dataset(tmp_path).key


@pytest.mark.parametrize("precision", ["int8", "auto"])
def test_a_second_start_imports_neither_the_search_nor_the_compiler(chain, tmp_path, precision):
    options = {"precision": precision, "inputs": str(save_feeds(tmp_path / "inputs.npz", feeds()))}
    palmtop.compile(chain, **options)
    script = f"import sys, palmtop; assert palmtop.compile({str(chain)!r}, **{options}).from_cache; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"pydantic", "PIL", "onnx", "palmtop.graph", "palmtop.accuracy.auto.search"}
    assert ("palmtop.accuracy.auto" in modules) == (precision == "auto")


def test_the_profile_reports_the_choice(chain, tmp_path):
    path, output = save_feeds(tmp_path / "inputs.npz", feeds()), tmp_path / "report.json"
    chosen = palmtop.compile(chain, precision="auto", inputs=path).choice  # The command finds this in the cache.
    command = ["profile", "-m", str(chain), "--precision", "auto", "-i", "2", "--no-advice", "-o", str(output)]
    assert "2 layers in int8" in CliRunner().invoke(main, [*command, "--inputs", str(path)]).stdout
    report = json.loads(output.read_text())
    assert report["choice"] == chosen._asdict() and report["agreement"]["mean"] == pytest.approx(chosen.mean)
    assert (report["agreement"]["num_inputs"], report["agreement"]["num_search_inputs"]) == (16, 16)
    assert report["agreement"]["passes_gate"]

    assert "fp32, because there are no real inputs" in CliRunner().invoke(main, command).stdout
    assert json.loads(output.read_text())["agreement"] is None


def test_the_profile_searches_on_given_arrays(chain):
    report = palmtop.profile(chain, precision="auto", inputs=feeds(count=5), iterations=2, advice_seconds=0)
    assert "had 5" in report.choice.reason and report.startup.from_cache


def test_mixes_are_ranked_by_the_time_lost_for_the_error_shed():
    seconds = {"a": {"fp32": 4, "bf16": 2, "int8": 1}, "b": {"fp32": 40, "int8": 10}}
    ranked = search.rank_mixes(seconds, {("a", "int8"): 5, ("a", "bf16"): 0.5, ("b", "int8"): 10})
    assert [(*mix.values(), error) for mix, error in ranked] == [
        ("int8", "int8", 15),
        ("bf16", "int8", 10.5),
        ("bf16", "fp32", 0.5),
        ("fp32", "fp32", 0),
    ]


@pytest.mark.parametrize("kind", ["grouped convolution", "after a norm"])
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_calibrated_layer_keeps_its_meaning(kind, precision):
    random = np.random.default_rng(0)

    def values(*shape):
        return random.normal(size=shape).astype(np.float32)

    x = Input("x", FLOAT32, (1, 6, 6, 20))()
    if kind == "after a norm":
        gain = values(20) * (np.arange(20) > 0)  # one channel is switched off
        normalised = ops.LayerNorm(1e-5)(x, constant(gain), constant(values(20) + 2))
        layer = ops.Linear()(normalised, constant(values(24, 20)), constant(values(24)))
    else:
        window = ops.Window(*[ops.WindowAxis(6, kernel_size=3, pad_before=1)] * 2)
        layer = ops.Conv(window=window, groups=2)(x, constant(values(24, 3, 3, 10)), constant(values(24)))
    graph, settings = Graph((x,), {"y": layer}), Settings(precision="auto", no_optimize=True)
    given = [{"x": values(1, 6, 6, 20) + np.linspace(0, 4, 20, dtype=np.float32)} for _ in range(30)]
    calibrations = calibrate(graph, settings, [layer], given)
    checks = Checks(SimpleNamespace(run=partial(interpret, graph)), given, 0, Criteria())
    offered = (
        precision if precision in CpuBackend("cpu").estimate(graph, [{}])[layer] else "int8"
    )  # few processors have bf16
    trial = trials.Trials(graph, settings, checks, calibrations).run({layer: offered})
    assert layer in calibrations and 0.9999 < trial.result.agreement.mean < 1
    assert compile_graph(trial.graph, settings).details["products"] == offered
