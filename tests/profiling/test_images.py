"""Profiling an image model on photographs, and at the size of its preprocessing."""

import json

import onnx
import pytest
from PIL import Image
from profiling_fakes import spec

import palmtop
from palmtop import InputError, SettingsError, importers
from palmtop.inputs.dataset import Dataset
from palmtop.inputs.sizes import Interface
from palmtop.inputs.workload import make_workload
from palmtop.options import AskedSizes

FREE = ("batch", "channels", "height", "width")


@pytest.fixture
def folder(tmp_path):
    """A model's preprocessing, beside 31 photographs of one shade each."""
    describe(tmp_path, size={"height": 6, "width": 8})
    (tmp_path / "photos").mkdir()
    for shade in range(31):
        Image.new("L", (10 + shade, 10), shade).save(tmp_path / f"photos/{shade:02}.png")
    return tmp_path


def describe(folder, **settings):
    settings = {"image_processor_type": "ViTImageProcessor", "do_rescale": False, "do_normalize": False} | settings
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def workload(folder, shape=FREE, inputs="photos", batch_size=None, **shapes):
    interface, asked = Interface([spec("x", shape, "float32")], {}), AskedSizes(batch_size, None, shapes)
    given = inputs and Dataset(folder / inputs)
    return make_workload(interface, asked, given, lambda: None, lambda: importers.load_preprocessing(folder))


def shades(feeds):
    return [feed["x"][:, 0, 0, 0].tolist() for feed in feeds]


def test_photographs_are_timed_in_batches_and_each_is_checked_once(folder):
    made = workload(folder, batch_size=16)
    assert shades(made.timed) == [list(range(16)), [*range(16, 31), 0]]
    assert shades(made.checked) == [[shade] for shade in range(31)]
    assert made.real
    assert shades(workload(folder, (2, 3, 6, 8), "photos/07.png").timed) == [[7, 7]]


def test_the_preprocessing_gives_the_default_size(folder):
    assert workload(folder, inputs=None).timed[0]["x"].shape == (1, 3, 6, 8)
    assert workload(folder, inputs=None, x=(2, 3, 5, 5)).timed[0]["x"].shape == (2, 3, 5, 5)
    describe(folder, image_processor_type="DetrImageProcessor")
    with pytest.raises(SettingsError, match="--shape"):
        workload(folder, inputs=None)


def test_photographs_that_do_not_suit_the_model_or_the_flags_are_refused(folder):
    with pytest.raises(InputError, match="does not take one batch of colour images"):
        workload(folder, ("batch", 4))
    with pytest.raises(SettingsError, match="not the shape in --inputs"):
        workload(folder, x=(1, 3, 5, 5))
    describe(folder, size={"shortest_edge": 5})
    with pytest.raises(InputError, match="--batch-size 1"):
        workload(folder, batch_size=2)
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match=r"no preprocessor_config\.json"):
        workload(folder)


def test_an_onnx_file_is_profiled_on_a_folder(folder):
    text = """<ir_version: 8, opset_import: ["": 17]>
    mix (float[n, 3, h, 8] x) => (float[n, 3, h, 1] y) <float[8, 1] w = {1, 2, 3, 4, 5, 6, 7, 8}>
    { y = MatMul(x, w) }"""
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    report = palmtop.profile(folder / "model.onnx", inputs=folder / "photos", precision="int8", iterations=2)
    assert report.config.input_shapes == [{"x": (1, 3, 6, 8)}]
    assert report.agreement.num_inputs == 31 and report.agreement.real_inputs


def test_linked_folders_are_read_once(folder):
    (folder / "set").mkdir()
    (folder / "set/linked").symlink_to("../photos")
    (folder / "photos/loop").symlink_to("../set")
    assert len(Dataset(folder / "set").photographs) == 31


def test_a_missing_photograph_is_not_blamed_on_its_format(folder):
    with pytest.raises(InputError, match=r"gone\.jpg: No such file or directory\.$"):
        importers.load_preprocessing(folder).read(folder / "gone.jpg")


def test_a_batch_that_cannot_fit_in_memory_is_never_made(folder):
    with pytest.raises(SettingsError, match="do not fit in memory"):
        workload(folder, batch_size=10**15)


def test_copies_of_a_photograph_count_once(folder):
    for shade in range(2, 31):
        Image.new("L", (10, 10), 1).save(folder / f"photos/{shade:02}.png")
    assert shades(workload(folder).checked) == [[0], [1]]
