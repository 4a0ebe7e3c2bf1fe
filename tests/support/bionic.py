"""A stand-in for Android's C library, so that the very files that are pushed to a phone run under qemu.

It is glibc under bionic's names. It shows nothing about bionic's own linker or its security policy.
"""

from pathlib import Path

from palmtop.backends.native.platforms import PLATFORMS
from palmtop.exporting import toolchain

GLIBC = Path("/usr/aarch64-linux-gnu/lib")  # from Debian's libc6-arm64-cross
LIBC = """
#include "system.h"
void __libc_init(void *stack, void (*unused)(void), int (*main)(int, char **), void *constructors) {
    if (unused || !constructors) _exit(99);
    __libc_start_main(main, *(int *)stack, (char **)stack + 1, NULL, NULL, NULL, stack);
}
"""


def android_root(folder):
    """A root for `qemu-aarch64 -L`. Libraries that are put in its `lib` can be opened by name."""
    linux, libraries, programs = PLATFORMS["linux-arm64"], folder / "lib", folder / "system" / "bin"
    libraries.mkdir(parents=True)
    programs.mkdir(parents=True)
    for name in (*linux.libraries, "libm.so.6", "ld-linux-aarch64.so.1"):
        (libraries / name).symlink_to((GLIBC / name).resolve(strict=True))
    (programs / "linker64").symlink_to(GLIBC / "ld-linux-aarch64.so.1")
    shim = toolchain.compile_texts({"libc.c": LIBC}, linux, {}, ())
    (libraries / "libc.so").write_bytes(toolchain.link_library(shim, linux, "libc.so", ["__libc_init"]))
    (libraries / "libdl.so").write_bytes(toolchain.stub(linux, "libdl.so", ()))
    return folder
