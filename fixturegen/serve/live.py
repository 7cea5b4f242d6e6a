"""Answers by running the zoo's models in ONNX Runtime.

They run in a child process, as a request can crash the runtime or send it into an endless loop.
"""

import functools
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from fixturegen.config.load import require_trusted, zoo_config
from fixturegen.config.lookup import merged
from fixturegen.core.copying import replace
from fixturegen.core.errors import UsageError
from fixturegen.core.tensor import Tensors
from fixturegen.formats.base import Request
from fixturegen.formats.stored import StoredModel
from fixturegen.serve.refusal import Refusal
from fixturegen.tensors.spans import detached
from fixturegen.zoo.archive import unpack
from fixturegen.zoo.walk import ZooModel, find_models

_RUN_SECONDS = 300
_SESSIONS = 16


class _Source(NamedTuple):
    model: ZooModel
    providers: tuple[str, ...]
    library: str | None


class Live:
    def __init__(
        self, zoo: str, config_file: str | None, model_ids: Iterable[str], allow_library: bool
    ) -> None:
        config = zoo_config(config_file, zoo)
        if not allow_library:
            require_trusted(config, zoo)
        found = {model.id: model for model in find_models(zoo, config.data_owner).models}
        self._sources = {}
        for model_id in model_ids:
            if model_id not in found:
                remedy = (
                    "Give the ZOO that the fixtures were built from, or narrow them with --only"
                )
                raise UsageError("model-not-in-zoo", f"{zoo} has no model {model_id}", remedy)
            rule = merged(config.model_rules(model_id))
            library = rule.library and config.resolve(rule.library)
            model = replace(found[model_id], data_sets=())  # it is sent with every request
            self._sources[model_id] = _Source(model, tuple(rule.providers or ()), library)
        self._scratch = tempfile.TemporaryDirectory(
            prefix="fixturegen-", ignore_cleanup_errors=True
        )
        self._one_at_a_time = threading.Lock()
        self._closed = False
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._child = context.Process(target=_work, args=(theirs, self._scratch.name), daemon=True)
        self._child.start()
        theirs.close()

    def close(self) -> None:
        self._closed = True
        self._child.kill()
        self._scratch.cleanup()

    def answer(self, model: StoredModel, request: Request) -> Tensors:
        inputs = {
            name: replace(tensor, shape=()) if name in model.lifted else tensor
            for name, tensor in request.inputs.items()
        }
        job = (
            self._sources[model.id],
            detached(inputs),
            list(dict.fromkeys(model.wanted(request.outputs))),
        )
        with self._one_at_a_time:
            problem, outputs = self._ask(job)
        if problem:
            raise Refusal(500, "run-failed", f"ONNX Runtime cannot run {model.id}: {problem}")
        return {
            name: replace(tensor, shape=tensor.shape or (1,)) if name in model.lifted else tensor
            for name, tensor in outputs.items()
        }

    def _ask(self, job: object) -> Any:
        if self._closed:
            return "the server is stopping", None
        if not self._child.is_alive():
            self._start()
        try:
            self._pipe.send(job)
            if self._pipe.poll(_RUN_SECONDS):
                return self._pipe.recv()
            problem = f"it was stopped after {_RUN_SECONDS} s"
        except (EOFError, OSError):
            problem = "it crashed"
        self._child.kill()
        self._child.join()
        return problem, None


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _work(pipe: Any, scratch: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group
    threading.Thread(target=_die_with_parent, daemon=True).start()
    from fixturegen.engines.graph import load_graph
    from fixturegen.engines.runtime import Runtime

    @functools.cache
    def path_of(model: ZooModel) -> str:
        if not model.archive:
            return model.path
        unpack(model.archive, model.folder, folder := tempfile.mkdtemp(dir=scratch))
        return os.path.join(folder, model.path)

    @functools.lru_cache(_SESSIONS)
    def session(source: _Source) -> Runtime:
        graph = load_graph(path_of(source.model))
        return Runtime(graph, providers=source.providers, library=source.library)

    while True:
        try:
            source, inputs, outputs = pipe.recv()
        except (EOFError, OSError):
            return
        try:
            pipe.send((None, detached(session(source).run(inputs, outputs))))
        except Exception as error:
            pipe.send((str(error) or type(error).__name__, None))
