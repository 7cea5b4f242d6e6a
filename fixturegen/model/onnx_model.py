"""Opens a model: its file, its weights, its providers and its library."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from importlib import import_module
from typing import Any

from fixturegen.config.lookup import Config, merged
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.flow import Flow
from fixturegen.model.graph import Graph, load_graph
from fixturegen.model.randomness import has_random_operators
from fixturegen.model.rounding import Rounding
from fixturegen.model.runtime import Runtime
from fixturegen.zoo.archive import unpack
from fixturegen.zoo.found import ZooModel, is_ort_file

_Setup = tuple[tuple[str, ...], str | None]
"""Providers, and a library's path."""
# Each engine's module and class. The module is imported only when it is needed.
_SECOND = {
    "openvino": ("compilers", "OpenVino"),
    "tvm": ("compilers", "Tvm"),
    "reference": ("reference", "Reference"),
}
_NO_CARRIER = "No protocol carries one. Export the model with plain tensors, or add a [[skip]] rule"


class Model:
    """A graph, with the engines that are loaded for it as they are needed."""

    unpacked_to: str | None = None
    takes_sequences = False
    """If so, a request is a sequence of its own, unless its inputs include the earlier turns."""

    def __init__(
        self, found: ZooModel, config: Config, graph: Graph, case: str | None = None
    ) -> None:
        self.found, self.config, self.graph, self.case = found, config, graph, case
        self.fixed_dims: dict[str, int] = {}
        """The named dimensions that the graph leaves free, but a server does not."""
        self.warnings: list[str] = []
        self._providers, self._library = self._setup(case)
        self._by_setup: dict[_Setup, Model] = {}  # never itself: a cycle would keep its session
        self._used = False

    @classmethod
    def load(cls, found: ZooModel, config: Config) -> "Model":
        return Model(found, config, load_graph(found.path))

    def reloader(self) -> Callable[[], "Model"]:
        """What another process calls to get this model."""
        return partial(_reload, type(self), self.found, self.config, self.case)

    def _setup(self, case: str | None) -> _Setup:
        rule = merged(self.config.model_rules(self.found.id, case))
        return tuple(rule.providers or ()), rule.library and self.config.resolve(rule.library)

    def for_case(self, case: str | None) -> "Model":
        """The same, unless a rule gives this case other providers or another library."""
        own = self._providers, self._library
        if not self.config.rules.model or (setup := self._setup(case)) == own:
            return self
        if setup not in self._by_setup:
            self._by_setup[setup] = self._with_case(case)
        return self._by_setup[setup]

    def _with_case(self, case: str | None) -> "Model":
        return Model(self.found, self.config, self.graph, case)

    @property
    def files(self) -> tuple[str, ...]:
        """What it is read from besides its own file, relative to its folder."""
        return self.graph.weight_files

    @property
    def max_batch(self) -> int | None:
        """The most rows that a request may have, if a server sets a limit."""
        return None

    def require_tensors(self) -> None:
        declared = self.graph.signature
        refused = [("input", port) for port in declared.inputs if not port.is_tensor]
        if not declared.tensor_outputs:
            refused += [("output", port) for port in declared.outputs]
        for role, port in refused:
            problem = f'{role} "{port.name}" is of type {port.kind}, not a tensor'
            remedy = self.graph.zipmap_remedy(port.name) or _NO_CARRIER
            raise Unsupported("non-tensor", problem, remedy)

    def _engine(self, load: Callable[[Graph], Engine]) -> Engine:
        return load(self.graph)

    def _load(self, **how: Any) -> Engine:
        providers, library = self._providers, self._library
        return self._engine(lambda one: Runtime(one, providers=providers, library=library, **how))

    def _try(self, **how: bool) -> Engine | EngineError:
        try:
            return self._load(**how)
        except EngineError as error:
            return error

    def tuned(self, threads: int) -> Engine:
        return self._load(tuned=True, threads=threads)

    def rounded(self) -> tuple[Engine, Rounding]:
        """In float16, and what sets the size of its errors."""
        rounding = Rounding(lambda one, copy: Runtime(one, library=self._library, copy=copy))
        return self._engine(rounding.load), rounding

    def on(self, engine: str) -> Engine:
        """Loaded anew, with the optimisations that a server would have on."""
        if engine == "onnxruntime":
            return self.tuned(0)
        return self._engine(partial(_second_engine, engine))

    @cached_property
    def runtime(self) -> Engine | EngineError:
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
    def flow(self) -> Flow:
        return Flow(self.graph)

    @cached_property
    def is_random(self) -> bool:
        return has_random_operators(self.graph)

    @cached_property
    def signature(self) -> Signature:
        """From ONNX Runtime, or from the graph if it cannot load the model."""
        return self._signature_of(self.runtime)

    def _signature_of(self, loaded: Engine | EngineError) -> Signature:
        return loaded.signature if isinstance(loaded, Runtime) else self.graph.signature

    @cached_property
    def unverified_signature(self) -> tuple[Signature, list[str]]:
        """The same without loading weights, and warnings."""
        if is_ort_file(self.graph.path):
            return self.graph.signature, []
        loaded = self._try(names_only=True)
        if isinstance(loaded, EngineError) and not loaded.unimplemented:
            loaded = self.runtime  # a few operators need their weights to load
        if not isinstance(loaded, EngineError):
            return self._signature_of(loaded), []
        if not loaded.unimplemented:
            from fixturegen.model.reference import checker_complaint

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


def _reload(kind: type[Model], found: ZooModel, config: Config, case: str | None) -> Model:
    return kind.load(found, config).for_case(case)


def _second_engine(name: str, graph: Graph) -> Engine:
    if is_ort_file(graph.path):
        raise EngineError("only ONNX Runtime reads an .ort file", unimplemented=True)
    module, kind = _SECOND[name]
    engine: Engine = getattr(import_module(f"{__package__}.{module}"), kind)(graph)
    return engine


@contextmanager
def open_model(
    found: ZooModel, config: Config, scratch: str | None = None, kind: type[Model] = Model
) -> Iterator[Model]:
    """An archive is unpacked below `scratch`, for as long as the model is open."""
    if not (archive := found.archive):
        yield kind.load(found, config)
        return
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        unpack(archive, found.repository if found.triton else found.folder, folder)
        inner, repository = (os.path.join(folder, p) for p in (found.folder, found.repository))
        unpacked = replace(found, folder=inner, repository=repository, archive=None)
        try:
            model = kind.load(unpacked, config)
            model.unpacked_to = folder
            yield model
        except Fault as fault:
            problem = fault.problem.replace(folder, archive)
            raise type(fault)(fault.code, problem, fault.remedy) from fault
