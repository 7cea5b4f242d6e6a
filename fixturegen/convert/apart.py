"""Does a verb's work on a model in a child process, so that a crash or a hang gets a report."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from fixturegen.core.errors import Fault
from fixturegen.processes.child import Child, Died
from fixturegen.processes.launch import Launcher

Answer = TypeVar("Answer")
_REMEDIES = {"timeout": "Raise --timeout", "crash": "Mend the model or its inputs"}


class Apart(Launcher):
    """It begins to import `preload` at once, while this process does other things."""

    def __init__(self, preload: str, seconds: float = math.inf) -> None:
        super().__init__(preload)
        self._seconds = seconds
        self.start()

    def call(self, subject: str, function: Callable[..., Answer], *arguments: Any) -> Answer:
        self.is_loading(wait=True)
        try:
            with closing(Child(self)) as child:
                return child.call(function, *arguments, seconds=self._seconds)
        except Died as death:
            raise Fault(death.code, f"{subject} {death.problem}", _REMEDIES[death.code]) from death
