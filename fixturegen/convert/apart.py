"""Does a verb's work on a model in a child process, so that a crash or a hang gets a report."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from fixturegen.children.child import Child, Died
from fixturegen.core.errors import Fault

Answer = TypeVar("Answer")
_REMEDIES = {"timeout": "Raise --timeout", "crash": "Mend the model or its inputs"}


def apart(
    subject: str, function: Callable[..., Answer], *arguments: Any, seconds: float = math.inf
) -> Answer:
    try:
        with closing(Child()) as child:
            return child.call(function, *arguments, seconds=seconds)
    except Died as death:
        raise Fault(death.code, f"{subject} {death.problem}", _REMEDIES[death.code]) from death
