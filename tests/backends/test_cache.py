import errno
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_exports import parse_model

import palmtop
from palmtop.backends import cache
from palmtop.backends.cpu.host import host_isa

X = {"x": np.ones((1, 4), np.float32)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PALMTOP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def model_file(tmp_path, folder):
    return save(tmp_path / "model.onnx", 1)


def save(path, weight):
    onnx.save(parse_model("float[N, 4] x", "y = MatMul(x, w)", w=np.full((4, 2), weight, np.float32)), path)
    return path


def run(path, **options):
    with palmtop.compile(path, **options) as model:
        return round(float(model.run(X)["y"][0, 0]), 1), model.from_cache


def test_a_second_start_imports_neither_the_model_nor_the_compiler(model_file):
    assert run(model_file, threads=1) == (4, False)
    script = f"""if True:
        import sys, palmtop
        model = palmtop.compile({str(model_file)!r}, threads=2)
        assert model.from_cache and model.run({{"x": [[1, 1, 1, 1]]}})["y"][0, 0] == 4
        assert not {{"onnx", "onnx_ir", "huggingface_hub", "pydantic", "palmtop.graph"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_edit_that_keeps_size_and_modification_time_is_noticed(model_file):
    run(model_file)
    before = model_file.stat()
    save(model_file, 2)
    os.utime(model_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (model_file.stat().st_size, model_file.stat().st_ino) == (before.st_size, before.st_ino)
    assert run(model_file) == (8, False)


def test_another_option_instruction_set_or_compiler_has_its_own_entry(model_file, monkeypatch):
    run(model_file)
    assert run(model_file, precision="int8") == run(model_file, no_fuse=True) == (4, False)
    monkeypatch.setenv("PALMTOP_ISA", "sse4" if host_isa().architecture.name == "x86_64" else "neon")
    assert [run(model_file)[1] for _ in range(2)] == [False, True]
    monkeypatch.setattr(cache, "_compiler_stamps", lambda: {"tile.py": [1, 2, 3]})
    assert run(model_file) == (4, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:5],
        lambda data: data[: len(data) // 2],
        lambda data: data + b"more",
        lambda data: data.replace(np.float32(1).tobytes(), np.float32(3).tobytes()),
        lambda data: data.replace(b'"sections"', b'"sectionz"'),
        lambda data: b"\xff" * len(data),
    ],
)
def test_a_damaged_entry_is_rebuilt(model_file, folder, damage):
    run(model_file)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(model_file) for _ in range(2)] == [(4, False), (4, True)]


def test_a_folder_that_cannot_be_written_only_costs_time(model_file, folder):
    folder.write_text("a file is in the way, even for root")
    assert [run(model_file) for _ in range(2)] == [(4, False), (4, False)]


def test_a_full_disk_leaves_nothing_behind(model_file, folder, monkeypatch):
    write_parts = cache._write_parts

    def fill_up(parts, write):
        write_parts(parts, write)
        if any(folder.iterdir()):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache, "_write_parts", fill_up)
    assert run(model_file) == (4, False)
    assert not any(folder.iterdir())


def test_processes_may_fill_one_entry_at_once(model_file, folder):
    script = f"import palmtop; assert palmtop.compile({str(model_file)!r}).run({{'x': [[1] * 4]}})['y'][0, 0] == 4"
    assert [process.wait() for process in [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]] == [
        0
    ] * 3
    assert len(list(folder.iterdir())) == 1
    assert run(model_file) == (4, True)


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path, folder, monkeypatch):
    first, second, third = (save(tmp_path / f"{weight}.onnx", weight) for weight in (1, 2, 3))
    running = palmtop.compile(second)
    (entry,) = folder.iterdir()
    monkeypatch.setattr(cache, "MAX_BYTES", 2 * entry.stat().st_size)
    for path in entry, folder / "notes.palmtop":
        path.touch()
        os.utime(path, (0, 0))
    run(first), run(third)
    assert not entry.exists() and (folder / "notes.palmtop").exists()
    assert run(first)[1] and run(third)[1]
    assert running.run(X)["y"][0, 0] == 8


def test_weights_are_packed_one_at_a_time(tmp_path, folder):
    weights = {f"w{i}": np.full((512, 512), i, np.float32) for i in range(40)}
    body = "\n".join(f"m{i} = MatMul(x{i}, w{i})\nx{i + 1} = Tanh(m{i})" for i in range(40))
    onnx.save(parse_model("float[N, 512] x0", body, "x40", **weights), tmp_path / "deep.onnx")
    run(save(tmp_path / "imports.onnx", 1))
    tracemalloc.start()
    palmtop.compile(tmp_path / "deep.onnx", progress=lambda stage: tracemalloc.reset_peak())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path(tmp_path / "deep.onnx").stat().st_size / 2
