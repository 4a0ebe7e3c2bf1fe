"""Calls LLVM to compile a module to object code, and to load object code as callable functions."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import cache

import llvmlite.binding as llvm

from palmtop.backends.cpu import extensions
from palmtop.machines.interrupts import Finalizer

_lock = threading.Lock()  # LLVM's global context is not safe to share


@cache
def host_features() -> frozenset[str]:
    """The instruction set extensions of this machine's processor, by LLVM's names."""
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        return extensions.on_arm(ctypes.CDLL(None))
    return frozenset(filter(llvm.get_host_cpu_features().get, extensions.X86))


def emit_object(assembly: str, features: Iterable[str], triple: str | None = None) -> bytes:
    """Compile LLVM IR to object code that uses only these features, for this machine or for `triple`."""
    with _lock:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = _target_machine(triple, features)
        with llvm.create_context() as context, llvm.parse_assembly(assembly, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            # Kernels come vectorised and unrolled, so -O1 is enough: it hoists size arithmetic out of their loops.
            tuning = llvm.create_pipeline_tuning_options(speed_level=1)
            tuning.loop_vectorization = tuning.slp_vectorization = False
            tuning.loop_unrolling = tuning.loop_interleaving = False
            passes = llvm.create_pass_builder(machine, tuning)
            manager = passes.getModulePassManager()
            manager.run(module, passes)
            # llvmlite's own `close` finds an empty `_dispose` first, and would leak the passes at every compilation.
            llvm.NewPassManager._dispose(manager)
            manager.detach()
            return bytes(machine.emit_object(module))


class LoadedCode:
    """Object code that is mapped into this process. It is unmapped when its last function is dropped."""

    def __init__(self, code: bytes) -> None:
        with _lock:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            # llvmlite's memory manager keeps code and constants together, within the reach of Arm's relocations.
            jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(None, ()), use_lmm=True)
            jit.add_object_file(llvm.ObjectFileRef.from_data(code))
            jit.finalize_object()
        Finalizer(self, jit.close, at_exit=False)  # llvmlite's own finaliser would swallow a Ctrl-C.
        self._jit = weakref.proxy(jit)

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """A function whose arguments are all addresses or integers. It releases the GIL while it runs."""
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(self._jit.get_function_address(name))
        function.code = self  # type: ignore[attr-defined]
        return function


def _target_machine(triple: str | None, features: Iterable[str]) -> llvm.TargetMachine:
    triple = triple or llvm.get_process_triple()
    reloc = "static" if triple.startswith("wasm") else "pic"  # a wasm module owns its address space
    return llvm.Target.from_triple(triple).create_target_machine(
        features=",".join(f"+{name}" for name in sorted(features)), opt=3, reloc=reloc, codemodel="small"
    )
