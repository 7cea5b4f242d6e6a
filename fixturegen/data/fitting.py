"""Fits rows to a model's inputs: which input, how many at once, in what type and shape."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.core.port_names import is_mask
from fixturegen.core.signature import Port
from fixturegen.core.tensor import Tensor, describe
from fixturegen.data.batches import Intake, mismatch, require_within
from fixturegen.data.exact import Misfit, from_numpy
from fixturegen.tensors.arrays import Array, dtype_of, from_array

_BATCH = re.compile(r"batch(_?size)?", re.I)
_BESIDE_TOKENS = re.compile(r"position|type_ids|use_cache", re.I)


def fixed_size(port: Port, axis: int) -> int | None:
    size = port.shape[axis] if port.shape else None
    return size if isinstance(size, int) else None


def only_input(fitting: Sequence[Port], intake: Intake, path: str, what: str) -> Port:
    if len(fitting) == 1:
        return fitting[0]
    listed = ", ".join(f'"{port.name}" is {port}' for port in fitting or intake.ports.values())
    if fitting:
        remedy = "Give the others their values in `inputs` rules, or use `prepare`"
        raise mismatch(f"{path}: several inputs could take {what}: {listed}", remedy)
    remedy = "Turn the file into the model's inputs with a `prepare` function"
    raise mismatch(f"{path}: no input is free to take {what}: {listed}", remedy)


def split_rows(
    path: str, count: int, fixed: int | None, intake: Intake
) -> Iterator[tuple[Sequence[int], list[str]]]:
    """The rows of each case, and warnings. `fixed` is the one batch size that the model takes."""
    if not count:
        raise Fault("invalid-data", f"{path} holds no rows", "Add some, or take it out of `data`")
    wanted, most = intake.rule.batch, fixed or intake.max_batch
    if wanted and most and (wanted != fixed if fixed else wanted > most):
        takes = f"{'exactly' if fixed else 'at most'} {most}"
        raise mismatch(f"`batch` is {wanted}, but the model takes {takes}", "Take out `batch`")
    size = wanted or most or count
    if (cases := -(-count // size)) > limits.DATA_CASES:
        problem = f"{path} would make {cases:,} cases, and the limit is {limits.DATA_CASES:,}"
        raise Fault("too-large", problem, "Keep fewer rows, or set a larger `batch`")
    for start in range(0, count, size):
        rows = range(start, min(start + size, count))
        if fixed and len(rows) < fixed:
            warning = f"the model takes {fixed} rows at once, so the last {len(rows)} are repeated"
            yield [rows[index % len(rows)] for index in range(fixed)], [warning]
        else:
            yield rows, []


def fixed_batch(port: Port, row_rank: int) -> int | None:
    """The rows that an input must get at once. With no axis for them, that is one."""
    return 1 if port.shape is not None and len(port.shape) <= row_rank else fixed_size(port, 0)


def lacking(given: Iterable[str], intake: Intake, has_lists: bool) -> list[str]:
    """The inputs that would be made up, apart from those that follow from token ids."""
    names = [port.name for port in intake.open_ports if port.name not in given]
    if has_lists or intake.rule.steps:
        return [name for name in names if not (is_mask(name) or _BESIDE_TOKENS.search(name))]
    return names


def stacked(paths: Sequence[str], arrays: Iterable[Array]) -> Array:
    """One batch of the batches of one that these files became."""
    parts: list[Array] = []
    for path, array in zip(paths, arrays, strict=True):
        require_within(path, array.nbytes * len(paths), limits.DATA_BYTES, "bytes in its batch")
        parts.append(array)
        if array.shape != parts[0].shape:
            problem = f"{path} becomes {list(array.shape)}, and {paths[0]} {list(parts[0].shape)}"
            raise mismatch(f"{problem}, so they cannot share a batch", "Set batch = 1, or a size")
    return np.concatenate(parts)


def typed(path: str, array: Array, port: Port) -> Array:
    try:
        return from_numpy(array, port.element)
    except Misfit as misfit:
        at = [int(index) for index in np.unravel_index(misfit.index, array.shape)]
        problem = f'{path}: "{port.name}" at {at} does not fit its input: {misfit.problem}'
        raise mismatch(problem, misfit.remedy) from None


def shaped(path: str, rows: Array, port: Port, may_round: bool = False) -> Tensor:
    """Rows as an input. Flat rows fill its other axes in order; any others must fit as they are."""
    shape = rows.shape
    if port.shape is not None and len(port.shape) == rows.ndim - 1 and len(rows) == 1:
        shape = shape[1:]
    elif port.shape and len(port.shape) > rows.ndim <= 2:
        sizes = [dim if isinstance(dim, int) else 1 for dim in port.shape[1:]]
        if not isinstance(port.shape[-1], int):
            sizes[-1] = math.prod(shape[1:]) // max(math.prod(sizes), 1)
        if math.prod(sizes) == math.prod(shape[1:]):
            shape = (len(rows), *sizes)
    for axis, (dim, size) in enumerate(zip(port.shape or (), shape, strict=False)):
        if axis and size > 1 and _BATCH.fullmatch(str(dim)) and dim not in (port.shape or ())[:1]:
            problem = f'{path} gives rows first, but input "{port.name}" is {port}'
            raise mismatch(problem, "Put the axes in that order with a `prepare` function")
    if not port.takes_shape(shape):
        given = describe(port.element.name, shape)
        problem = f'{path} gives {given} for input "{port.name}", which is {port}'
        raise mismatch(problem, "Make the data fit that shape, with `columns` or `prepare`")
    if rows.dtype != (dtype := dtype_of(port.element)):
        rows = rows.astype(dtype) if may_round else typed(path, rows, port)
    return from_array(np.ascontiguousarray(rows).reshape(shape))
