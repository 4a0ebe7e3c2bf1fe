"""LLVM's side of the work: from a module to object code, and from object code to callable functions."""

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
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        return extensions.on_arm(ctypes.CDLL(None))
    return frozenset(filter(llvm.get_host_cpu_features().get, extensions.X86))


def emit_object(assembly: str, features: Iterable[str], triple: str | None = None) -> bytes:
    """Position-independent code that uses these features and no others, for this machine or for `triple`."""
    with _lock:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = _target_machine(triple, features)
        with llvm.create_context() as context, llvm.parse_assembly(assembly, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            # The loops are already shaped, so the first level does all that helps: it hoists sizes out of them.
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
    """Object code mapped into this process, until the last of its functions is dropped."""

    def __init__(self, code: bytes) -> None:
        with _lock:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            # llvmlite's memory manager keeps code and constants together, within the reach of Arm's relocations.
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(None, ()), use_lmm=True)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
        Finalizer(self, engine.close, at_exit=False)  # The engine's own finaliser would swallow a Ctrl-C.
        self._engine = weakref.proxy(engine)

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """Takes addresses and integers, and releases the interpreter's lock while it runs."""
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(self._engine.get_function_address(name))
        function.code = self  # type: ignore[attr-defined]
        return function


def _target_machine(triple: str | None, features: Iterable[str]) -> llvm.TargetMachine:
    triple = triple or llvm.get_process_triple()
    reloc = "static" if triple.startswith("wasm") else "pic"  # a module has its memory to itself
    return llvm.Target.from_triple(triple).create_target_machine(
        features=",".join(f"+{name}" for name in sorted(features)), opt=3, reloc=reloc, codemodel="small"
    )
