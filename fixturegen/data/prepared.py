"""Has the user's own function turn a file into arrays."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping

import numpy as np

from fixturegen.core import limits
from fixturegen.core.errors import Fault, suggestion
from fixturegen.data import logged
from fixturegen.data.batches import Batch, Intake, require_within
from fixturegen.data.files import SCRIPT
from fixturegen.tensors.arrays import Array

_RETURN = "Return a dict of arrays by input name, or yield one for each case"


def read(path: str, intake: Intake) -> Iterator[Batch]:
    script, function = intake.companions[SCRIPT], str(intake.rule.prepare).rpartition(":")[2]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            results = _results(script, function, path)
    except Fault:
        raise
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == script
        ]
        where = f"{script} line {lines[-1]}" if lines else script
        problem = f"{where} fails on {path}: {type(error).__name__}: {error}"
        raise Fault("prepare-failed", problem, "Mend the script or the file") from error
    for number, result in enumerate(results):
        arrays = {key: array for key, array in result.items() if key in intake.ports}
        surplus = [key for key in result if key not in arrays]
        part = f"item {number}" if len(results) > 1 else ""
        yield from logged.batches(path, part, arrays, surplus, intake)


def _results(script: str, function: str, path: str) -> list[dict[str, Array]]:
    names = runpy.run_path(script)  # which, unlike an import, leaves no __pycache__ in the zoo
    if not callable(names.get(function)):
        functions = [name for name, value in names.items() if callable(value)]
        problem = f'{script} has no function "{function}"'
        raise Fault("prepare-failed", problem, suggestion(function, functions))
    returned = names[function](path)
    several = hasattr(returned, "__iter__") and not isinstance(returned, Mapping)
    results, size = [], 0
    for result in returned if several else [returned]:
        if not isinstance(result, Mapping):
            problem = f'"{function}" of {script} gives {type(result).__name__} for {path}'
            raise Fault("prepare-failed", problem, _RETURN)
        results.append({str(key): _array(value) for key, value in result.items()})
        size += sum(array.nbytes for array in results[-1].values())
        require_within(path, size, limits.DATA_BYTES, "bytes of tensors")
        require_within(path, len(results), limits.DATA_CASES, "cases")
    if not results:
        raise Fault("prepare-failed", f'"{function}" of {script} gives nothing for {path}', _RETURN)
    return results


def _array(value: object) -> Array:
    """A copy, as a generator may fill one buffer again and again."""
    array = np.asarray(value).copy()
    # Of a plain list, NumPy would round the whole numbers beside a decimal, or make text of them.
    if not isinstance(value, list | tuple) or array.dtype.kind not in "fU":
        return array
    items = np.array(value, object)
    values = [item.item() if isinstance(item, np.generic) else item for item in items.flat]
    return np.array(values, object).reshape(items.shape)
