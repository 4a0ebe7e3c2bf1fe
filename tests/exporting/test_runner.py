"""The runner, here and under qemu, and the instructions that one library picks on each processor."""

import os
import subprocess

import bionic
import numpy as np
import op_cases
import pytest

from palmtop.backends.cpu.host import host_isa
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.errors import InputError, ModelError
from palmtop.events import Batch, Finished, Loaded, Schedule, Traced
from palmtop.exporting import runner
from palmtop.exporting.library import build_library
from palmtop.exporting.local import run_here, stream_here
from palmtop.graph import interpret

pytestmark = pytest.mark.slow

FEEDS = [{"ids": np.arange(n).reshape(rows, n // max(rows, 1) or 3)} for rows, n in ((1, 7), (2, 38), (0, 0), (1, 1))]


@pytest.fixture(scope="module")
def int8_libraries(text_graph, tmp_path_factory):
    settings = Settings(precision="int8", threads=2)
    names = "android", "linux-x64"
    return {name: build_library(text_graph, settings, PLATFORMS[name], tmp_path_factory.mktemp(name)) for name in names}


def assert_right(graph, results, precision="fp32"):
    for feed, outputs in zip(FEEDS, results, strict=True):
        for name, array in interpret(graph, feed | {"mask": np.ones(feed["ids"].shape, np.float32)}).items():
            op_cases.assert_matches(outputs[name], array, precision)


def start(library, folder, schedule, launcher=(), **options):
    (folder / "runner").write_bytes(runner.build_runner(library.platform))
    (folder / "runner").chmod(0o700)
    runner.write_feeds(folder / "feeds", library.signature, FEEDS)
    files = runner.Files(*map(str, (folder / "runner", library.path, library.weights, folder / "feeds")))
    command = [*launcher, *runner.arguments(files, library, schedule, **options)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("platform", "cpu", "best"),
    [
        ("android", "cortex-a53", "neon"),
        ("android", "cortex-a76", "neon-dotprod"),
        ("android", "max", "neon-i8mm"),
        ("linux-x64", "Nehalem", "sse4"),
        ("linux-x64", "Haswell", "avx2"),
        ("linux-x64", "Haswell,-xsave", "sse4"),  # it has AVX2, but the system would not save the registers
    ],
)
def test_one_library_takes_the_best_instructions_of_each_processor(text_graph, int8_libraries, platform, cpu, best):
    outputs, details = run_here(int8_libraries[platform], FEEDS, cpu=cpu)
    assert details["instruction_set"] == best
    assert_right(text_graph, outputs, "int8")


def test_the_probe_agrees_with_llvm_on_this_processor(int8_libraries):
    chosen = run_here(int8_libraries["linux-x64"], FEEDS).details["instruction_set"]
    assert host_isa().name in (chosen, chosen.replace("vnni", "bf16"))  # this model has no use for bf16


def test_the_android_runner_starts_as_bionic_starts_it(text_graph, int8_libraries, tmp_path):
    library, root = int8_libraries["android"], bionic.android_root(tmp_path / "root")
    with start(library, tmp_path, None, ("qemu-aarch64", "-L", root)) as process:
        *results, _ = runner.read_stream(process.stdout, library)
    assert_right(text_graph, [result.arrays for result in results], "int8")


def test_a_job_gives_every_event_in_order(text_library):
    schedule = Schedule(warmup=2, iterations=5, traced=2, batch_seconds=0)
    loaded, *batches, first, _, finished = events = list(stream_here(text_library, FEEDS, schedule))
    assert [type(event) for event in events] == [Loaded, *[Batch] * 5, Traced, Traced, Finished]
    assert 0 < loaded.load + loaded.first_run < loaded.start_to_first_result
    assert all(0 < batch.resident_mb < 50 and batch.cpu_seconds > 0 for batch in batches)
    assert sorted(starts := [batch.starts[0] for batch in batches]) == starts
    assert {"Gather", "Linear"} <= {span.kind for span in first.spans}
    assert all(span.seconds > 0 for span in first.spans)
    assert finished.resident_weights_mb is not None


def test_runs_wait_for_their_frames_and_fill_the_time_box(text_library):
    events = stream_here(text_library, FEEDS, Schedule(min_seconds=0.2, period=0.02), threads=1)
    runs = [run for x in events if isinstance(x, Batch) for run in zip(x.starts, x.seconds, strict=True)]
    assert sum(runs[-1]) >= 0.2
    assert all(start >= 0.02 * number for number, (start, _) in enumerate(runs))


def test_it_pins_itself_and_dies_with_its_connection(text_library, tmp_path):
    cpu = min(os.sched_getaffinity(0))
    with start(text_library, tmp_path, Schedule(min_seconds=600, period=0.01), cpus=[cpu]) as process:
        events = runner.read_stream(process.stdout, text_library)
        assert isinstance(next(events), Loaded)
        assert os.sched_getaffinity(process.pid) == {cpu}
        process.stdin.close()
        with pytest.raises(runner.StreamCutError):
            list(events)


def test_errors_keep_their_kind(text_library):
    with pytest.raises(InputError, match="ids holds 50"):
        run_here(text_library, [{"ids": np.array([[50]])}])
    with pytest.raises(ModelError, match="another export"):
        run_here(text_library._replace(weights=text_library.path), FEEDS)


def test_foreign_lines_are_skipped_and_half_a_line_is_no_result(text_library):
    lines = ["WARNING: linker: unused DT entry\r\n", "palmtop detail a=b=c\r\n", "palmtop end 1024\r\n"]
    assert list(runner.read_stream(lines, text_library)) == [Finished({"a": "b=c"}, 1.0)]
    with pytest.raises(runner.StreamCutError, match="Segmentation fault"):
        list(runner.read_stream(["Segmentation fault\n", "palmtop batch 0.1 20"], text_library))
