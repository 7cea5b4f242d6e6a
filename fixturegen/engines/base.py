"""What every engine offers."""

import re
from collections.abc import Sequence
from typing import Protocol

from fixturegen.core.tensor import Tensors


class EngineError(Exception):
    """An engine could not load or run a model."""

    def __init__(self, cause: object, *, unimplemented: bool = False) -> None:
        text = " ".join(str(cause).split()) or type(cause).__name__
        if isinstance(cause, MemoryError) or _OUT_OF_MEMORY.search(text):
            raise MemoryError(text)  # says nothing about the model, so no second opinion may follow
        super().__init__(text if len(text) <= 500 else f"{text[:500]}...")
        self.unimplemented = unimplemented
        """The engine lacks an operator, type, opset or IR version. The model may well be sound."""


_OUT_OF_MEMORY = re.compile("bad_alloc|bad allocation|Failed to allocate memory")


class Engine(Protocol):
    """A loaded model. Creating one raises EngineError if the model cannot be loaded."""

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        """Compute the named outputs, or raise EngineError."""
