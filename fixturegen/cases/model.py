"""A model, with the engines that are loaded for it as they are needed."""

from collections.abc import Sequence
from functools import cached_property

from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.engines.base import Engine, EngineError
from fixturegen.engines.graph import Graph
from fixturegen.engines.randomness import has_random_operators
from fixturegen.engines.runtime import Runtime

_NO_CARRIER = "No protocol carries one. Export the model with plain tensors, or add a [[skip]] rule"


class Model:
    def __init__(
        self, graph: Graph, providers: Sequence[str] = (), library: str | None = None
    ) -> None:
        self.graph = graph
        self._providers, self._library = providers, library
        self._used = False
        declared = graph.signature
        refused = [("input", port) for port in declared.inputs if not port.is_tensor]
        if not declared.tensor_outputs:
            refused += [("output", port) for port in declared.outputs]
        if refused:
            role, port = refused[0]
            problem = f'{role} "{port.name}" is of type {port.kind}, not a tensor'
            raise Unsupported("non-tensor", problem, _NO_CARRIER)

    def _load(self, names_only: bool = False) -> Runtime | EngineError:
        try:
            return Runtime(
                self.graph, providers=self._providers, library=self._library, names_only=names_only
            )
        except EngineError as error:
            return error

    @cached_property
    def runtime(self) -> Runtime | EngineError:
        return self._load()

    @cached_property
    def reference(self) -> Engine | EngineError:
        from fixturegen.engines.reference import Reference  # importing onnx takes over a second

        try:
            return Reference(self.graph)
        except EngineError as error:
            return error

    @cached_property
    def is_random(self) -> bool:
        return has_random_operators(self.graph)

    def signature(self) -> Signature:
        """From ONNX Runtime, or from the graph if it cannot load the model."""
        loaded = self.runtime
        return loaded.signature if isinstance(loaded, Runtime) else self.graph.signature

    @cached_property
    def unverified_signature(self) -> tuple[Signature, list[str]]:
        """The same without loading weights, and warnings."""
        loaded = self._load(names_only=True)
        if isinstance(loaded, EngineError) and not loaded.unimplemented:
            loaded = self.runtime  # a few operators need their weights to load
        if isinstance(loaded, Runtime):
            return loaded.signature, []
        if not loaded.unimplemented:
            from fixturegen.engines.reference import checker_complaint

            if complaint := checker_complaint(self.graph):
                problem = f"{self.graph.path} is not a valid ONNX model: {complaint}"
                raise Fault("invalid-model", problem, "Export it again")
        warning = f"ONNX Runtime cannot load the model, so names come from its graph\n{loaded}"
        return self.graph.signature, [warning]

    def start_case(self) -> None:
        """Reseed, so that a random output does not depend on which cases ran before."""
        if self._used and self.is_random:
            vars(self).pop("runtime", None)
        self._used = True

    def run(self, engine: Engine | EngineError, inputs: Tensors) -> Tensors:
        """Every tensor output, or an EngineError: the one from loading, if that failed."""
        if isinstance(engine, EngineError):
            raise engine
        return engine.run(inputs, [port.name for port in self.graph.signature.tensor_outputs])
