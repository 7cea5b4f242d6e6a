"""The engines by name. Importing this module loads none of them."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fixturegen.core.errors import UsageError, missing_extra, suggestion

if TYPE_CHECKING:
    from fixturegen.engines.base import Engine
    from fixturegen.engines.graph import Graph

# Each is a class in the module of that name, which is imported only when it is needed.
_SECOND = {"openvino": "OpenVino", "tvm": "Tvm", "reference": "Reference"}
# For these, the engine, its package and its extra have one name.
_OPTIONAL = ("openvino", "tvm")

SECOND_ENGINES = tuple(_SECOND)
ENGINES = ("onnxruntime", *SECOND_ENGINES)


def require_installed(names: Iterable[str]) -> None:
    for name in names:
        if name not in ENGINES:
            problem = f'there is no engine "{name}"'
            raise UsageError("unknown-engine", problem, suggestion(name, ENGINES))
        if name in _OPTIONAL and find_spec(name) is None:
            raise missing_extra(name, f"the engine {name}")


def load_engine(name: str, graph: "Graph") -> "Engine":
    engine: Engine = getattr(import_module(f"fixturegen.engines.{name}"), _SECOND[name])(graph)
    return engine
