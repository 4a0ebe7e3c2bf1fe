"""The C half of the OpenCL engine, on the real driver of this machine and on a phone that has none."""

from xml.etree import ElementTree

import numpy as np
import op_cases
import pytest
from exports import request, text_graph
from op_cases import SIZES, Case, assert_matches
from shader_checks import SMALL_BUFFER, wide_rows

import palmtop
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.backends.shaders import native as engine
from palmtop.events import Finished, Schedule, Traced
from palmtop.exporting.library import build_library
from palmtop.exporting.local import run_here, stream_here
from palmtop.exporting.targets import android
from palmtop.graph import interpret, ops

pytestmark = pytest.mark.slow


def library_of(graph, folder):
    return build_library(graph, Settings("opencl", threads=0), PLATFORMS["linux-x64"], folder)


def test_an_exported_library_matches_the_numpy_meaning_at_every_size(opencl, tmp_path):
    def build(case):
        flags = case.choice([False, True], op_cases.LENGTH, dtype=np.bool_)
        return [*op_cases.blocks_too_large_for_the_cache(case), *op_cases.gathers(case), flags]

    case = Case()
    graph = case.graph(build)
    feeds = [case.inputs(sizes) for sizes in SIZES]
    ran = run_here(library_of(graph, tmp_path), feeds)
    assert ", OpenCL" in ran.details["adapter"]
    for feed, outputs in zip(feeds, ran.outputs, strict=True):
        for name, expected in interpret(graph, feed).items():
            assert_matches(outputs[name], expected, where=name)


def test_it_times_its_layers_and_names_what_is_wrong(opencl, tmp_path):
    library, feeds = library_of(text_graph(), tmp_path), [{"ids": np.array([[1, 2, 3]])}]
    *events, last = stream_here(library, feeds, Schedule(iterations=1, traced=1))
    (traced,) = (event for event in events if isinstance(event, Traced))
    assert isinstance(last, Finished)
    assert [traced.spans[0].layer, traced.spans[-1].layer] == ["(upload)", "(read-back)"]
    assert all(span.seconds > 0 for span in traced.spans)
    with pytest.raises(palmtop.InputError, match=f"ids holds {2**40}"):
        run_here(library, [{"ids": np.array([[2**40]])}])
    with pytest.raises(palmtop.PalmtopError, match="No OpenCL device matches 'Voodoo'"):
        run_here(library, feeds, options={"accelerator": "Voodoo"})


def test_a_batch_larger_than_a_buffer_runs_in_slices(opencl, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "MAX_SIZE", SMALL_BUFFER)
    case = Case()
    graph = case.graph(wide_rows)
    library, feeds = library_of(graph, tmp_path), [case.inputs((rows, 9, 1)) for rows in (2, 37, 10, 0, 37)]
    for feed, outputs in zip(feeds, run_here(library, feeds).outputs, strict=True):
        for name, expected in interpret(graph, feed).items():
            assert_matches(outputs[name], expected, where=name)
    with pytest.raises(palmtop.PalmtopError, match="even one row of the batch"):
        run_here(library, [case.inputs((3, 65, 1))])


def test_compiled_kernels_are_kept_and_a_damaged_file_is_replaced(opencl, tmp_path):
    graph = Case().graph(lambda case: [ops.neg(case.input(2))])
    library, kept = library_of(graph, tmp_path), tmp_path / "kept"

    def origin():
        ran = run_here(library, [{"x0": np.float32([1, 2])}], options={"cache_dir": str(kept)})
        assert ran.outputs[0]["y0"].tolist() == [-1, -2]
        return ran.details["kernels"]

    assert "cannot be written" in origin()
    kept.mkdir()
    assert [origin(), origin()] == ["compiled", "from cache_dir"]
    (file,) = kept.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert [origin(), origin()] == ["compiled", "from cache_dir"]


def test_an_android_export_asks_for_the_driver_and_says_when_there_is_none(tmp_path):
    asked = request(text_graph(), "text_model", "android")._replace(settings=Settings("opencl"))
    exported = android.export(asked, tmp_path)
    uses = ElementTree.parse(tmp_path / "src/main/AndroidManifest.xml").findall("application/uses-native-library")
    assert "libOpenCL.so" in uses[0].attrib.values()
    with pytest.raises(palmtop.PalmtopError, match="no OpenCL driver"):
        exported.run([asked.example])
