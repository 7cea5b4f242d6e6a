"""Answers by running the zoo's models in ONNX Runtime.

Each has a child process, as a request can crash the runtime or send it into an endless loop, and
so that a slow model holds up no other.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from fixturegen.commands.originals import Originals, changed_file, source_hashes
from fixturegen.commands.serve.api import Refusal
from fixturegen.commands.serve.models import stored_answer
from fixturegen.config.load import require_trusted, zoo_config
from fixturegen.config.lookup import Config
from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.processes.child import Child, Died
from fixturegen.processes.launch import Launcher
from fixturegen.protocols.base import Request
from fixturegen.protocols.stored import StoredModel
from fixturegen.store.hashing import StatCache
from fixturegen.tensors.spans import detached
from fixturegen.zoo.found import ZooModel

_RUN_SECONDS = 300
_LOADED = 16


class Live:
    def __init__(
        self,
        zoo: str,
        config_file: str | None,
        models: Iterable[StoredModel],
        allow_library: bool,
        warn: Callable[[str], None],
    ) -> None:
        config = zoo_config(config_file, zoo)
        if not allow_library:
            require_trusted(config, zoo)
        self._config_of, self._warn, self._hashes = config.narrowed, warn, StatCache()
        self._found: dict[str, ZooModel] = {}
        self._changed: set[str] = set()
        originals = Originals(zoo, config)
        for model in models:
            if model.manifest.maker != "build":
                warn(f"{model.id} was recorded from a server, so its fixtures answer")
                continue
            try:
                # Without its data sets, as it is sent with every request.
                self._found[model.id] = replace(originals.of(model.manifest), data_sets=())
            except Fault as fault:
                problem = f"{zoo} has no model {model.id}"
                remedy = (
                    "Give the ZOO that the fixtures were built from, or narrow them with --only"
                )
                raise UsageError("model-not-in-zoo", problem, remedy) from fault
            self._warn_if_changed(model)
        self._scratch = TemporaryDirectory(prefix="fixturegen-", ignore_cleanup_errors=True)
        self._children = _Children()

    def close(self) -> None:
        self._children.close()
        self._scratch.cleanup()

    def _warn_if_changed(self, model: StoredModel) -> None:
        if model.id in self._changed:
            return
        if path := changed_file(source_hashes(self._found[model.id], model.manifest), self._hashes):
            self._changed.add(model.id)
            self._warn(
                f"{path} has changed since {model.id} was built, so its answers may not be "
                "those of its fixtures. Run `fixturegen build` again"
            )

    def answer(self, model: StoredModel, request: Request, earlier: Any) -> tuple[Tensors, Any]:
        """What it keeps of a sequence is the inputs of each request."""
        if model.id not in self._found:
            return stored_answer(model, request, earlier)
        self._warn_if_changed(model)  # it may be loaded at any time
        inputs = detached(
            {n: replace(t, shape=()) if n in model.lifted else t for n, t in request.inputs.items()}
        )
        place = (earlier or (), request.sequence.end) if request.sequence else None
        opening = self._found[model.id], self._config_of(model.id), self._scratch.name
        wanted = list(dict.fromkeys(model.wanted(request.outputs)))
        try:
            with self._children.of(model.id) as child:
                outputs = child.call(_run, opening, inputs, wanted, place, seconds=_RUN_SECONDS)
        except Exception as error:
            cause = f"it {error.problem}" if isinstance(error, Died) else str(error) or repr(error)
            problem = f"ONNX Runtime cannot run {model.id}: {cause}"
            raise Refusal(500, "run-failed", problem) from error
        lifted = {
            n: replace(t, shape=t.shape or (1,)) for n, t in outputs.items() if n in model.lifted
        }
        return {**outputs, **lifted}, (*(earlier or ()), inputs)


class _Children:
    """One for each model. Of those that are idle, the ones that were used last are kept."""

    def __init__(self) -> None:
        self._launcher = Launcher("fixturegen.triton.engine")
        self._launcher.is_loading(wait=True)
        self._children: dict[str, tuple[Child, threading.Lock]] = {}
        self._users = Counter[str]()
        self._lock, self._closed = threading.Lock(), False

    @contextmanager
    def of(self, model_id: str) -> Iterator[Child]:
        with self._lock:
            if self._closed:
                raise RuntimeError("the server is stopping")
            entry = self._children.pop(model_id, None) or (Child(self._launcher), threading.Lock())
            self._children[model_id] = child, turn = entry
            self._users[model_id] += 1
            idle = [key for key in self._children if not self._users[key]]
            for key in idle[: max(len(self._children) - _LOADED, 0)]:
                self._children.pop(key)[0].close()
        try:
            with turn:
                yield child
        finally:
            with self._lock:
                self._users[model_id] -= 1

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for child, _ in self._children.values():
                child.close()
        self._launcher.close()


_loaded: list[Any] = []
"""In a child, its one model."""


def _run(
    opening: tuple[ZooModel, Config, str],
    inputs: Tensors,
    outputs: Sequence[str],
    place: tuple[Sequence[Tensors], bool] | None,
) -> Tensors:
    from fixturegen.triton.engine import history, open_as_served

    if not _loaded:
        with open_as_served(*opening) as model:
            if isinstance(model.runtime, Exception):
                raise model.runtime
            _loaded.append(model.runtime)
    return detached(_loaded[0].run({**inputs, **history(*place)} if place else inputs, outputs))
