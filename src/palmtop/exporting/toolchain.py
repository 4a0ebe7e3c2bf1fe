"""Compiles and links with the clang and lld inside zig. Nothing needs an SDK, and no C library is ever built."""

import re
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache as once
from importlib.util import find_spec
from pathlib import Path

from palmtop.backends import cache
from palmtop.backends.native.platforms import Platform
from palmtop.errors import PalmtopError, UnsupportedError
from palmtop.machines.drafts import draft_folder

C_SOURCES = Path(__file__).parent / "c"

_C_FLAGS = (
    "-std=gnu11", "-O2", "-fPIC", "-ffreestanding", "-nostdinc", "-fno-stack-protector", "-fvisibility=hidden",
    "-ffunction-sections", "-fdata-sections", "-Wall", "-Wno-missing-braces",
)  # fmt: skip

Defines = Mapping[str, object]


def compile_source(source: Path, platform: Platform, defines: Defines) -> bytes:
    """Compile one of palmtop's own C files. The object is cached."""
    headers = (header for folder in (C_SOURCES, source.parent) for header in sorted(folder.glob("*.h")))
    key = cache.stamp([source, *headers]), platform.triple, sorted(defines.items())
    return _cached(key, lambda: _clang(source, platform, defines, [source.parent]))


def compile_texts(
    files: Mapping[str, str], platform: Platform, defines: Defines, includes: Iterable[Path]
) -> list[bytes]:
    """Compile generated C, given by file name. Files whose names do not end in `.c` can only be included."""
    with draft_folder() as folder:
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        includes = list(includes)
        return [_clang(folder / name, platform, defines, includes) for name in files if name.endswith(".c")]


def link_library(objects: Sequence[bytes], platform: Platform, soname: str, exported: Iterable[str]) -> bytes:
    script = f"{{ global: {' '.join(f'{symbol};' for symbol in exported)} local: *; }};"
    flags = "-shared", "-soname", soname, "--no-undefined", "--version-script", "exports"
    return _link(objects, platform, flags, {"exports": script.encode()})


def link_executable(objects: Sequence[bytes], platform: Platform) -> bytes:
    start = compile_source(C_SOURCES / "start.c", platform, {})
    return _link([start, *objects], platform, ("-pie", "--dynamic-linker", platform.loader), {})


def archive(objects: Sequence[bytes], platform: Platform) -> bytes:
    members = _numbered(objects)
    kind = "darwin" if platform.system == "ios" else "gnu"
    return _zig(["ar", f"--format={kind}", "rcsD", "out", *members], members)


def stub(platform: Platform, soname: str, functions: Sequence[str]) -> bytes:
    """A shared library whose functions do nothing."""

    def build() -> bytes:
        text = "".join(f'__attribute__((visibility("default"))) void {name}(void) {{}}\n' for name in functions)
        inputs = _numbered(compile_texts({"stub.c": text}, platform, {}, ()))
        return _zig(["ld.lld", "-shared", "-soname", soname, *inputs, "-o", "out"], inputs)

    return _cached((platform.triple, soname, functions), build)


def _link(objects: Sequence[bytes], platform: Platform, flags: Sequence[str], files: Mapping[str, bytes]) -> bytes:
    inputs = _numbered(objects) | {name: _system_stub(platform, name) for name in platform.libraries}
    # Segments are aligned to the largest page size that the platform's devices use.
    page = (64 if (platform.system, platform.architecture) == ("linux", "aarch64") else 16) << 10
    layout = f"-zmax-page-size={page}", f"-zcommon-page-size={page}", "-znow", "-znoexecstack"
    # Crash reports need the build id, and the frame table to unwind through this library.
    tidy = "--gc-sections", "--strip-all", "--build-id=sha1", "--eh-frame-hdr"
    return _zig(["ld.lld", *flags, *layout, *tidy, *inputs, "-o", "out"], inputs | dict(files))


def _system_stub(platform: Platform, soname: str) -> bytes:
    """A stand-in for a system library at link time.

    It makes the output depend on that library, and makes a call to any function outside system.h a link error.
    """
    declared = re.findall(r"^(?!static|typedef)\w[\w *]*?(\w+)\(", (C_SOURCES / "system.h").read_text(), re.MULTILINE)
    return stub(platform, soname, declared if soname == platform.libraries[0] else [])


def _clang(source: Path, platform: Platform, defines: Defines, includes: Iterable[Path]) -> bytes:
    flags = [
        f"--target={platform.triple}",
        *_C_FLAGS,
        *(["-mno-outline-atomics"] if platform.architecture == "aarch64" else []),  # they call a helper library
        f"-isystem{_zig_folder() / 'lib' / 'include'}",
        *(f"-I{folder}" for folder in (C_SOURCES, *includes)),
        *(f"-D{name}={value}" for name, value in defines.items()),
    ]
    return _zig(["clang", *flags, "-c", str(source), "-o", "out"], {})


def _zig(arguments: Sequence[str], files: Mapping[str, bytes]) -> bytes:
    """Run one of zig's tools in a temporary folder that holds these files, and return the contents of `out`."""
    with draft_folder() as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        done = subprocess.run(
            [_zig_folder() / "zig", *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise PalmtopError(f"zig {arguments[0]} failed with status {done.returncode}:\n{done.stderr.strip()}")
        return (folder / "out").read_bytes()


@once
def _zig_folder() -> Path:
    spec = find_spec("ziglang")
    if not spec or not spec.origin:
        raise UnsupportedError("Linking for a device needs zig. Install it with: pip install 'palmtop[export]'")
    return Path(spec.origin).parent


def _cached(key: object, build: Callable[[], bytes]) -> bytes:
    path = cache.entry_path(key, cache.stamp([_zig_folder() / "zig"]))
    if artifact := cache.fetch(path):
        return bytes(artifact.sections["file"])
    content = build()
    cache.store(path, cache.Build({}, {"file": cache.Section.of(content)}), {})
    return content


def _numbered(objects: Sequence[bytes]) -> dict[str, bytes]:
    return {f"part{number}.o": content for number, content in enumerate(objects)}
