"""The systems that a model can be linked for."""

from typing import NamedTuple

from palmtop import hardware
from palmtop.hardware import CACHE_PROFILES, Caches

_GLIBC = ("libc.so.6", "libpthread.so.0", "libdl.so.2")  # one library since glibc 2.34, and in musl
_BIONIC = ("libc.so", "libdl.so")


class Platform(NamedTuple):
    """An operating system on one architecture, with what the compiler and the linker must know of it."""

    system: str  # linux, android or ios
    architecture: str
    triple: str  # LLVM's name for the target
    caches: Caches  # the cache sizes that kernels are tiled for
    loader: str = ""  # the dynamic loader that an executable names
    libraries: tuple[str, ...] = ()  # the shared libraries that make up the C library
    prefix: str = "palmtop"  # starts each private symbol; static libraries in one app need different prefixes


PLATFORMS = {
    "linux-x64": Platform(
        "linux",
        "x86_64",
        "x86_64-unknown-linux-gnu",
        hardware.host().caches if hardware.host().architecture == "x86_64" else CACHE_PROFILES["generic"],
        "/lib64/ld-linux-x86-64.so.2",
        _GLIBC,
    ),
    "linux-arm64": Platform(
        "linux", "aarch64", "aarch64-unknown-linux-gnu", CACHE_PROFILES["generic"], "/lib/ld-linux-aarch64.so.1", _GLIBC
    ),
    # The triple must have all four parts. With three, LLVM would use the register x18, which Android reserves.
    "android": Platform(
        "android",
        "aarch64",
        "aarch64-unknown-linux-android24",
        CACHE_PROFILES["android"],
        "/system/bin/linker64",
        _BIONIC,
    ),
    "android-x64": Platform(
        "android",
        "x86_64",
        "x86_64-unknown-linux-android24",
        CACHE_PROFILES["generic"],
        "/system/bin/linker64",
        _BIONIC,
    ),
    "ios": Platform("ios", "aarch64", "arm64-apple-ios15.0", CACHE_PROFILES["ios"]),
}
