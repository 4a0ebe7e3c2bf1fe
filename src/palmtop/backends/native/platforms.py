"""The systems that a model can be linked for."""

from typing import NamedTuple

from palmtop import hardware
from palmtop.hardware import CACHE_PROFILES, Caches

_GLIBC = ("libc.so.6", "libpthread.so.0", "libdl.so.2")  # one library since glibc 2.34; musl answers to all three
_BIONIC = ("libc.so", "libdl.so")


class Platform(NamedTuple):
    system: str  # linux, android or ios
    architecture: str
    triple: str
    caches: Caches  # to plan for
    loader: str = ""  # of executables
    libraries: tuple[str, ...] = ()  # that hold the C library
    prefix: str = "palmtop"  # of private symbols; libraries that are linked statically each need their own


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
    # With a triple in three parts, LLVM would use x18, which Android reserves.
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
