"""The ways to run a model in a page, and the files that each needs."""

import tarfile
from pathlib import Path

from benchmarks.cache import Cache, run_logged
from benchmarks.cases import AnyCase
from benchmarks.engine import CNN, TEXT, Setting
from benchmarks.engines import onnxruntime

PEER = "onnxruntime-web"
PEER_PACKAGE = f"{PEER}@1.31.1"
PEER_ON_WASM = {"script": "ort.wasm.min.mjs", "providers": ["wasm"]}
PEER_ON_WEBNN = {"script": "ort.all.min.mjs", "providers": [{"name": "webnn", "deviceType": "cpu"}]}


def settings_for(kind: str) -> list[Setting]:
    """The peer gets every conversion that it gets outside the browser. `simd128` is what Safari would run."""
    peers = [setting._replace(engine=PEER, options=PEER_ON_WASM) for setting in onnxruntime.SETTINGS[kind]]
    own = [
        Setting("palmtop", precision + suffix, precision, "hub", {"backend": "wasm", "options": options})
        for precision in (["fp32"] if kind == CNN else ["fp32", "int8"])
        for suffix, options in (("", {}), ("-simd128", {"instruction_set": "simd128"}))
    ]
    return [*own, *peers]


def webnn_settings_for(kind: str) -> list[Setting]:
    """Both on the CPU device. What the peer's provider does not take, it runs in WebAssembly."""
    peers = [x._replace(engine=f"{PEER}-webnn", options=PEER_ON_WEBNN) for x in onnxruntime.SETTINGS[kind]]
    options = {"backend": "webnn", "options": {"accelerator": "cpu"}}
    return [*(Setting("palmtop", f"webnn-{x}", x, "hub", options) for x in ("fp32", "fp16", "int8")), *peers]


def goals_for(kind: str, backend: str) -> dict[str, float]:
    if backend == "webnn":
        return {"fp32": 1.0, "passes the gate": 1.0}
    return {"fp32": 1.5} | ({"passes the gate": 2.0} if kind == TEXT else {})


def source_for(setting: Setting, case: AnyCase, cache: Cache) -> str:
    return str(onnxruntime.convert(setting.conversion, case, cache)) if setting.is_peer else case.model.name


def peer_scripts(cache: Cache) -> Path:
    """The package as npm publishes it. None of its scripts run, and it needs no dependency in a page."""

    def unpack(folder: Path) -> None:
        cache.progress(f"fetching {PEER_PACKAGE}")
        run_logged(["npm", "pack", "--ignore-scripts", PEER_PACKAGE], folder.parent, cwd=folder.parent)
        (archive,) = folder.parent.glob("*.tgz")
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
        archive.unlink()

    return cache.entry(PEER, PEER_PACKAGE, unpack) / "package" / "dist"
