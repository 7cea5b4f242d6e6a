"""Opens a model: its file, its weights, its providers and its library."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from fixturegen.config.lookup import Config, merged
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.engines.base import Engine, EngineError
from fixturegen.engines.graph import Graph, load_graph
from fixturegen.engines.randomness import has_random_operators
from fixturegen.engines.registry import load_engine
from fixturegen.engines.runtime import Runtime
from fixturegen.zoo.walk import ZooModel

_Setup = tuple[tuple[str, ...], str | None]
"""Providers, and a library's path."""
_NO_CARRIER = "No protocol carries one. Export the model with plain tensors, or add a [[skip]] rule"


@contextmanager
def open_model(found: ZooModel, config: Config, scratch: str | None = None) -> Iterator["Model"]:
    """An archive is unpacked below `scratch`, for as long as the model is open."""
    if not (archive := found.archive):
        yield Model(found, config, load_graph(found.path))
        return
    import tempfile

    from fixturegen.zoo.archive import unpack

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        unpack(archive, found.folder, folder)
        unpacked = replace(found, folder=os.path.join(folder, found.folder), archive=None)
        try:
            model = Model(unpacked, config, load_graph(unpacked.path))
            model.unpacked_to = folder
            yield model
        except Fault as fault:
            problem = fault.problem.replace(folder, archive)
            raise type(fault)(fault.code, problem, fault.remedy) from fault


class Model:
    """A graph, with the engines that are loaded for it as they are needed."""

    unpacked_to: str | None = None

    def __init__(
        self, found: ZooModel, config: Config, graph: Graph, case: str | None = None
    ) -> None:
        self.found, self.config, self.graph, self.case = found, config, graph, case
        self._providers, self._library = setup = self._setup(case)
        self._by_setup = {setup: self}
        self._used = False

    def _setup(self, case: str | None) -> _Setup:
        rule = merged(self.config.model_rules(self.found.id, case))
        return tuple(rule.providers or ()), rule.library and self.config.resolve(rule.library)

    def for_case(self, case: str | None) -> "Model":
        """The same, unless a rule gives this case other providers or another library."""
        if (setup := self._setup(case)) not in self._by_setup:
            self._by_setup[setup] = type(self)(self.found, self.config, self.graph, case)
        return self._by_setup[setup]

    @property
    def files(self) -> tuple[str, ...]:
        """What it is read from besides its own file, relative to its folder."""
        return self.graph.weight_files

    def require_tensors(self) -> None:
        declared = self.graph.signature
        refused = [("input", port) for port in declared.inputs if not port.is_tensor]
        if not declared.tensor_outputs:
            refused += [("output", port) for port in declared.outputs]
        for role, port in refused:
            problem = f'{role} "{port.name}" is of type {port.kind}, not a tensor'
            remedy = self.graph.zipmap_remedy(port.name) or _NO_CARRIER
            raise Unsupported("non-tensor", problem, remedy)

    def _load(self, **how: bool) -> Runtime:
        return Runtime(self.graph, providers=self._providers, library=self._library, **how)

    def _try(self, **how: bool) -> Runtime | EngineError:
        try:
            return self._load(**how)
        except EngineError as error:
            return error

    def on(self, engine: str) -> Engine:
        """Loaded anew, with the optimisations that a server would have on."""
        return (
            self._load(tuned=True) if engine == "onnxruntime" else load_engine(engine, self.graph)
        )

    @cached_property
    def runtime(self) -> Runtime | EngineError:
        return self._try()

    @cached_property
    def reference(self) -> Engine | EngineError:
        try:
            return self.on("reference")
        except EngineError as error:
            return error

    @property
    def engine(self) -> Engine | EngineError:
        """ONNX Runtime, or the reference evaluator if only that can load the model."""
        return self.reference if isinstance(self.runtime, EngineError) else self.runtime

    @cached_property
    def is_random(self) -> bool:
        return has_random_operators(self.graph)

    @cached_property
    def signature(self) -> Signature:
        """From ONNX Runtime, or from the graph if it cannot load the model."""
        loaded = self.runtime
        return loaded.signature if isinstance(loaded, Runtime) else self.graph.signature

    @cached_property
    def unverified_signature(self) -> tuple[Signature, list[str]]:
        """The same without loading weights, and warnings."""
        loaded = self._try(names_only=True)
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

    def reseed(self) -> None:
        """So that a random output does not depend on which cases ran before."""
        if self._used and self.is_random:
            vars(self).pop("runtime", None)
        self._used = True

    def run(self, inputs: Tensors, engine: Engine | EngineError | None = None) -> Tensors:
        """Every tensor output, or an EngineError: the one from loading, if that failed."""
        if isinstance(engine := engine or self.engine, EngineError):
            raise engine
        return engine.run(inputs, [port.name for port in self.graph.signature.tensor_outputs])
