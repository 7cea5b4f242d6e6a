"""Opens a model: its file, its weights, its providers and its library."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from fixturegen.config.lookup import Config, merged
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import Engine, EngineError, load_engine
from fixturegen.model.flow import Flow
from fixturegen.model.graph import Graph, load_graph
from fixturegen.model.randomness import has_random_operators
from fixturegen.model.rounding import Rounding
from fixturegen.model.runtime import Runtime
from fixturegen.zoo.found import ZooModel, is_ort_file

if TYPE_CHECKING:
    from fixturegen.triton.served import Served

_Setup = tuple[tuple[str, ...], str | None]
"""Providers, and a library's path."""
_NO_CARRIER = "No protocol carries one. Export the model with plain tensors, or add a [[skip]] rule"


@contextmanager
def open_model(found: ZooModel, config: Config, scratch: str | None = None) -> Iterator["Model"]:
    """An archive is unpacked below `scratch`, for as long as the model is open."""
    if not (archive := found.archive):
        yield _opened(found, config)
        return
    import tempfile

    from fixturegen.zoo.archive import unpack

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        unpack(archive, found.repository if found.triton else found.folder, folder)
        inner, repository = (os.path.join(folder, p) for p in (found.folder, found.repository))
        unpacked = replace(found, folder=inner, repository=repository, archive=None)
        try:
            model = _opened(unpacked, config)
            model.unpacked_to = folder
            yield model
        except Fault as fault:
            problem = fault.problem.replace(folder, archive)
            raise type(fault)(fault.code, problem, fault.remedy) from fault


def _second_engine(name: str, graph: Graph) -> Engine:
    if is_ort_file(graph.path):
        raise EngineError("only ONNX Runtime reads an .ort file", unimplemented=True)
    return load_engine(name, graph)


def _way_to(path: str, folder: str) -> str:
    if (way := os.path.relpath(path, folder)).startswith(os.pardir):
        # From a folder that is a link, ".." leads elsewhere than its path says.
        above, name = os.path.split(path)
        way = os.path.relpath(os.path.join(os.path.realpath(above), name), os.path.realpath(folder))
    return way.replace(os.sep, "/")


def _opened(found: ZooModel, config: Config) -> "Model":
    if not found.triton:
        return Model(found, config, load_graph(found.path))
    from fixturegen.triton.ensemble import as_served

    served = as_served(found.triton, found.repository)
    return Model(found, config, served.graph, served=served)


class Model:
    """A graph, with the engines that are loaded for it as they are needed.

    Under a Triton config, its signature and its engines are those of the model as it is served.
    """

    unpacked_to: str | None = None

    def __init__(
        self,
        found: ZooModel,
        config: Config,
        graph: Graph,
        case: str | None = None,
        served: "Served | None" = None,
    ) -> None:
        self.served = served
        self.found, self.config, self.graph, self.case = found, config, graph, case
        self._providers, self._library = self._setup(case)
        self._by_setup: dict[_Setup, Model] = {}  # never itself: a cycle would keep its session
        self._used = False

    def _setup(self, case: str | None) -> _Setup:
        rule = merged(self.config.model_rules(self.found.id, case))
        return tuple(rule.providers or ()), rule.library and self.config.resolve(rule.library)

    def for_case(self, case: str | None) -> "Model":
        """The same, unless a rule gives this case other providers or another library."""
        if not self.config.rules.model or (setup := self._setup(case)) == (
            self._providers,
            self._library,
        ):
            return self
        if setup not in self._by_setup:
            self._by_setup[setup] = type(self)(
                self.found, self.config, self.graph, case, self.served
            )
        return self._by_setup[setup]

    @property
    def files(self) -> tuple[str, ...]:
        """What it is read from besides its own file, relative to its folder."""
        if not self.served:
            return self.graph.weight_files
        paths = (os.path.join(self.found.repository, name) for name in self.served.files)
        return tuple(_way_to(path, self.found.folder) for path in paths)

    @property
    def max_batch(self) -> int | None:
        """The most rows that a request may have, if the server sets a limit."""
        return self.served.max_rows if self.served else None

    @property
    def fixed_dims(self) -> dict[str, int]:
        """The named dimensions that the graph leaves free, but the server does not."""
        return self.served.fixed_dims if self.served else {}

    @property
    def takes_sequences(self) -> bool:
        """If so, a request is a sequence of its own, unless its inputs include a `history`."""
        return bool(self.served and self.served.config.takes_sequences)

    @property
    def warnings(self) -> list[str]:
        return self.served.warnings if self.served else []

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
        if not self.served:
            return load(self.graph)
        from fixturegen.triton.engine import ServedEngine

        return ServedEngine(self.served, load)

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
        if self.served or is_ort_file(self.graph.path):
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
