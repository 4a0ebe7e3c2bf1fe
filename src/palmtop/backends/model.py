"""A compiled model, as users hold it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from palmtop.errors import PalmtopError

if TYPE_CHECKING:
    import numpy.typing as npt

    from palmtop.backends.backend import Executable
    from palmtop.backends.settings import Choice, Settings
    from palmtop.backends.signature import Signature
    from palmtop.graph import Array


class Model:
    """Made by `palmtop.compile`. Threads may share one: their calls take turns."""

    def __init__(
        self,
        executable: Executable,
        signature: Signature,
        settings: Settings,
        details: Mapping[str, str],
        from_cache: bool,
        choice: Choice | None = None,
    ) -> None:
        self._executable: Executable | None = executable
        self._signature = signature
        self.inputs, self.limits, self.output_names, _ = signature
        self.settings, self.details, self.from_cache = settings, details, from_cache
        self.choice = choice  # None unless the precision is `auto`

    def run(self, inputs: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are new arrays, which later calls leave alone."""
        if (executable := self._executable) is None:
            raise PalmtopError("This model is closed. Compile it again to run it.")
        return dict(zip(self.output_names, executable.run(*self._signature.bind(inputs)), strict=True))

    def close(self) -> None:
        """Stop the model's threads and free its memory now, rather than when it is collected."""
        executable, self._executable = self._executable, None
        if executable is not None:
            executable.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs = ", ".join(spec.describe() for spec in self.inputs)
        outputs = ", ".join(self.output_names)
        return f"<palmtop.Model {inputs} -> {outputs}; {self.settings.backend}, {self.settings.precision}>"
