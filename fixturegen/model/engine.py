"""The engines by name. Importing this module loads none of them."""

import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Protocol

from fixturegen.core.errors import UsageError, missing_extra, suggestion
from fixturegen.core.tensor import Tensors

# For these, the engine, its package and its extra have one name.
_OPTIONAL = ("openvino", "tvm")
SECOND_ENGINES = (*_OPTIONAL, "reference")
ENGINES = ("onnxruntime", *SECOND_ENGINES)


def require_installed(names: Iterable[str]) -> None:
    for name in names:
        if name not in ENGINES:
            problem = f'there is no engine "{name}"'
            raise UsageError("unknown-engine", problem, suggestion(name, ENGINES))
        if name in _OPTIONAL and find_spec(name) is None:
            raise missing_extra(name, f"the engine {name}")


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
