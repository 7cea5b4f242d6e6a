"""Reads arrays that are named after a model's inputs, as a service may log them."""

from collections.abc import Iterator, Mapping, Sequence

from fixturegen.core import limits
from fixturegen.core.signature import Port
from fixturegen.core.tensor import Tensor, describe
from fixturegen.data.array import named_arrays
from fixturegen.data.batches import Batch, Intake, mismatch, place_of, require_within
from fixturegen.data.fitting import fixed_size, lacking, split_rows, typed
from fixturegen.tensors.arrays import Array, from_array


def read(path: str, intake: Intake) -> Iterator[Batch]:
    arrays, surplus = named_arrays(path, intake.ports, limits.DATA_BYTES)
    return batches(path, "", arrays, surplus, intake)


def batches(
    path: str, part: str, arrays: Mapping[str, Array], surplus: Sequence[str], intake: Intake
) -> Iterator[Batch]:
    """`part` says which of a file's sets of arrays this is, if it has several."""
    label = f"{path} {part}".strip()
    if absent := lacking(arrays, intake, has_lists=True) if arrays else list(intake.ports):
        held, names = (", ".join(f'"{k}"' for k in keys) for keys in ([*arrays, *surplus], absent))
        problem = f"{label} holds {held or 'nothing'}, and no array for input {names}"
        raise mismatch(problem, "Name each array after its input, or add an `inputs` rule")
    ports = {name: port for name, port in intake.ports.items() if name in arrays}
    cast = {name: typed(label, arrays[name], port) for name, port in ports.items()}
    require_within(label, sum(a.nbytes for a in cast.values()), limits.DATA_BYTES, "bytes")
    left_out = "which is no input of the model, so it is left out"
    unused = [f'{place_of(path, part)} holds "{key}", {left_out}' for key in surplus]
    by_row = _by_row(cast, ports)
    if not by_row:
        tensors = {name: _fitted(label, cast[name], port) for name, port in ports.items()}
        yield Batch(tensors, [place_of(path, part)], warnings=unused)
        return
    count = len(cast[by_row[0]])
    require_within(label, count, limits.DATA_ROWS, "rows")
    for rows, warnings in split_rows(label, count, fixed_size(ports[by_row[0]], 0), intake):
        tensors = {
            name: _fitted(label, cast[name][rows] if name in by_row else cast[name], port)
            for name, port in ports.items()
        }
        provenance = [place_of(path, f"{part} row {row}".strip()) for row in rows]
        yield Batch(tensors, provenance, warnings=unused + warnings)


def _by_row(arrays: Mapping[str, Array], ports: Mapping[str, Port]) -> list[str]:
    """The arrays whose first axis counts the rows. Each case gets the others whole."""
    ranked = {
        name: array
        for name, array in arrays.items()
        if array.ndim and len(array) and array.ndim == len(ports[name].shape or array.shape)
    }
    free = [name for name in ranked if fixed_size(ports[name], 0) is None]
    # A lone fixed axis holds features, so more of them are a fault and no second row.
    batched = [n for n in ranked if ranked[n].ndim > 1 or fixed_size(ports[n], 0) == 1]
    if not (lead := next(iter(free + batched), None)):
        return []
    size = fixed_size(ports[lead], 0)
    return [
        name
        for name, array in ranked.items()
        if len(array) == len(ranked[lead]) and fixed_size(ports[name], 0) == size
    ]


def _fitted(label: str, array: Array, port: Port) -> Tensor:
    if not port.takes_shape(array.shape):
        given = describe(port.element.name, array.shape)
        how = "with the batch axis" if port.takes_shape((1, *array.shape)) else "in that shape"
        raise mismatch(
            f'{label} gives {given} for input "{port.name}", which is {port}', f"Give it {how}"
        )
    return from_array(array)
