"""Finds a verb's one model, and works on it in a child, where a crash or hang gets a report."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from fixturegen.config.load import require_trusted, zoo_config
from fixturegen.config.lookup import Config
from fixturegen.core.errors import Fault, UsageError
from fixturegen.processes.child import Child, Died
from fixturegen.processes.launch import Launcher
from fixturegen.zoo.found import ZooModel
from fixturegen.zoo.walk import find_models

Answer = TypeVar("Answer")
_REMEDIES = {"timeout": "Raise --timeout", "crash": "Mend the model or its inputs"}


def find_one(path: str, config_file: str | None, allow_library: bool) -> tuple[ZooModel, Config]:
    config = zoo_config(config_file, path)
    zoo = find_models(path, config.data_owner)
    if zoo.faults:
        raise zoo.faults[0][1]
    if len(zoo.models) != 1 or zoo.models[0].archive:
        problem = f"{path} holds {len(zoo.models)} models, and this needs one, not in an archive"
        raise UsageError("not-one-model", problem, "Give an .onnx file, or its folder")
    config = config.narrowed(zoo.models[0].id)
    if not allow_library:
        require_trusted(config, path)
    return zoo.models[0], config


class Worker(Launcher):
    """It begins to import `preload` at once, while this process does other things."""

    def __init__(self, preload: str, seconds: float = math.inf) -> None:
        super().__init__(preload)
        self._seconds = seconds
        self.start()

    def call(self, what: str, function: Callable[..., Answer], *arguments: Any) -> Answer:
        self.is_loading(wait=True)
        try:
            with closing(Child(self)) as child:
                return child.call(function, *arguments, seconds=self._seconds)
        except Died as death:
            raise Fault(death.code, f"{what} {death.problem}", _REMEDIES[death.code]) from death
