"""Writes the source of a plan's shaders."""

from typing import NamedTuple

from palmtop.backends.shaders.kernels.base import Tensor
from palmtop.backends.shaders.lang import U32, Shader, writing
from palmtop.backends.shaders.lang.opencl import OPENCL
from palmtop.backends.shaders.lang.shader import ArrayDeclaration
from palmtop.backends.shaders.lang.wgsl import WGSL
from palmtop.backends.shaders.lowering.builder import ShaderStep
from palmtop.backends.shaders.plan import ShaderSource
from palmtop.backends.shaders.target import Target
from palmtop.graph import Dim

LANGUAGES = {language.name: language for language in (WGSL, OPENCL)}


class EmittedShader(NamedTuple):
    number: int  # its index in `ShaderEmitter.sources`
    groups: Dim  # the workgroups that a dispatch needs
    iterations: Dim  # the most that one thread makes, in all its loops together


class ShaderEmitter:
    """Collects the shaders of one plan. Steps with equal kernels and layouts share one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._emitted: dict[object, EmittedShader] = {}
        self.sources: list[ShaderSource] = []
        self.uniform: dict[Dim, int] = {}  # the symbolic sizes that the shaders read, each with its index in the table

    def shader_for(self, step: ShaderStep) -> EmittedShader:
        key = step.kernel, tuple((view.layout, view.offset) for view in step.operands)
        if key not in self._emitted:
            self._emitted[key] = self._emit(step)
        return self._emitted[key]

    def _emit(self, step: ShaderStep) -> EmittedShader:
        language = LANGUAGES[self._target.language]
        writes = [i < step.result_count for i in range(len(step.operands))]
        bindings = [ArrayDeclaration(f"buffer{i}", language.type(U32, 1), written) for i, written in enumerate(writes)]
        with writing(Shader(language, self.uniform, self._target.subgroups, bindings=bindings)) as shader:
            step.kernel.emit(*(Tensor.of(view, binding) for binding, view in enumerate(step.operands)))
        number = len(self.sources)
        name = f"{type(step.kernel).__name__}_{number}"
        source = language.assemble(name, shader)
        self.sources.append(ShaderSource(name=name, source=source, threads=shader.threads, writes=writes))
        return EmittedShader(number, shader.groups, shader.iterations)
