"""How to detect each processor extension that an `Isa` names. An export's C code is given the same tables."""

import ctypes
import sys
from collections.abc import Mapping

_EAX, _EBX, _ECX = range(3)
_YMM, _ZMM = 0x6, 0xE6
_HWCAP, _HWCAP2 = 16, 26

# The leaf, subleaf, register and bit of CPUID, and the bits of XCR0 which say that the system saves the registers.
X86 = {
    "sse4.2": (1, 0, _ECX, 20, 0),
    "fma": (1, 0, _ECX, 12, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
    "avx512bf16": (7, 1, _EAX, 5, _ZMM),
}
# The entry and bits in Linux's asm/hwcap.h, and Apple's sysctl name. An extension with no bits is on every core.
ARM = {
    "neon": (_HWCAP, 0, ""),
    "fullfp16": (_HWCAP, 1 << 9 | 1 << 10, "hw.optional.arm.FEAT_FP16"),
    "dotprod": (_HWCAP, 1 << 20, "hw.optional.arm.FEAT_DotProd"),
    "i8mm": (_HWCAP2, 1 << 13, "hw.optional.arm.FEAT_I8MM"),
    "bf16": (_HWCAP2, 1 << 14, "hw.optional.arm.FEAT_BF16"),
}
BY_ARCHITECTURE: dict[str, Mapping[str, tuple[int | str, ...]]] = {"x86_64": X86, "aarch64": ARM}


def on_arm(libc: ctypes.CDLL) -> frozenset[str]:
    """The extensions of this Arm processor, as the operating system reports them.

    LLVM detects none on a Mac, and /proc/cpuinfo may be hidden, or may describe an emulator's host.
    """

    def has(entry: int, bits: int, on_apple: str) -> bool:
        if bits and sys.platform == "darwin":
            value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
            libc.sysctlbyname(on_apple.encode(), ctypes.pointer(value), ctypes.pointer(size), None, ctypes.c_size_t(0))
            return bool(value.value)
        return not bits or libc.getauxval(ctypes.c_ulong(entry)) & bits == bits

    return frozenset(name for name, probe in ARM.items() if has(*probe))
