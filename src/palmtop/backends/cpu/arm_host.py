"""What the Arm processor of this machine can do. LLVM knows few of the extensions, and none on a Mac."""

import ctypes
import sys

_HWCAP, _HWCAP2 = 16, 26
_EXTENSIONS = {  # by LLVM's name: the entry and bits of Linux's asm/hwcap.h, and Apple's name
    "fullfp16": (_HWCAP, 1 << 9 | 1 << 10, "FEAT_FP16"),
    "dotprod": (_HWCAP, 1 << 20, "FEAT_DotProd"),
    "i8mm": (_HWCAP2, 1 << 13, "FEAT_I8MM"),
    "bf16": (_HWCAP2, 1 << 14, "FEAT_BF16"),
}


def features(libc: ctypes.CDLL) -> frozenset[str]:
    """The kernel is asked, since /proc/cpuinfo can be hidden, or be another processor's under emulation."""

    def has(entry: int, bits: int, on_apple: str) -> bool:
        if sys.platform == "darwin":
            value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
            name = f"hw.optional.arm.{on_apple}".encode()
            libc.sysctlbyname(name, ctypes.pointer(value), ctypes.pointer(size), None, ctypes.c_size_t(0))
            return bool(value.value)
        return bool(libc.getauxval(ctypes.c_ulong(entry)) & bits == bits)

    return frozenset({"neon", *(name for name, asked in _EXTENSIONS.items() if has(*asked))})
