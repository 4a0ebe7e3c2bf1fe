"""A compiled model, as users hold it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn, Self

from palmtop.backends.signature import Binder, Signature
from palmtop.errors import InputError, PalmtopError

if TYPE_CHECKING:
    import numpy.typing as npt

    from palmtop.backends.backend import Executable, Span
    from palmtop.backends.cache import Artifact
    from palmtop.backends.layer_table import LayerTable
    from palmtop.backends.precisions import Choice
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

_TOO_LARGE = "There is not enough memory for inputs this large. Use a smaller batch."


class Model:
    """A model that is ready to run, made by `palmtop.compile`. Threads may share one: their calls run one at a time."""

    def __init__(
        self,
        executable: Executable,
        artifact: Artifact,
        signature: Signature,
        settings: Settings,
        from_cache: bool,
        choice: Choice | None = None,
    ) -> None:
        self._executable: Executable | None = executable
        self._details = artifact.manifest["details"]
        self._layer_table = artifact.sections.get("layer_table")
        self.signature = signature
        self._bind = Binder(signature).bind
        self.inputs = signature.inputs
        self.limits = signature.limits
        self.output_names = signature.output_names
        self.settings = settings
        self.from_cache = from_cache
        self.choice = choice  # None unless the precision is `auto`

    def run(self, inputs: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
        """Run the model, and return its outputs by name. They are new arrays, which later calls do not overwrite."""
        executable = self._executable or self._refuse_closed()
        try:  # zip's `strict` would cost 0.2 µs.
            return dict(zip(self.output_names, executable.run(*self._bind(inputs))))  # noqa: B905
        except MemoryError:
            raise InputError(_TOO_LARGE) from None

    def trace(self, inputs: Mapping[str, npt.ArrayLike]) -> list[Span]:
        """Make one run with a timer around each step."""
        executable = self._executable or self._refuse_closed()
        try:
            return executable.trace(*self._bind(inputs))
        except MemoryError:
            raise InputError(_TOO_LARGE) from None

    @property
    def details(self) -> dict[str, str]:
        """Facts about what really runs, such as the instruction set and the precisions in use."""
        return {**self._details, **(self._executable.details if self._executable else {})}

    @property
    def layer_table(self) -> LayerTable | None:
        """The cost of each compiled layer, or None if the backend gives none, as with a third-party engine."""
        from palmtop.backends.layer_table import LayerTable

        return None if self._layer_table is None else LayerTable.from_section(self._layer_table)

    def close(self) -> None:
        """Stop the model's threads and free its memory now, rather than when it is collected."""
        executable = self._executable
        self._executable = None
        self._layer_table = None
        if executable is not None:
            executable.close()

    def _refuse_closed(self) -> NoReturn:
        raise PalmtopError("This model is closed. Compile it again to run it.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs = ", ".join(spec.describe() for spec in self.inputs)
        outputs = ", ".join(self.output_names)
        return f"<palmtop.Model {inputs} -> {outputs}; {self.settings.backend}, {self.settings.precision}>"
