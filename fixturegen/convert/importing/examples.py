"""The inputs that both the framework and ONNX Runtime are run on."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fixturegen.config.rules import InputRule
from fixturegen.convert.importing.request import TYPES, ImportOptions, Preset, by_input, invalid
from fixturegen.core import limits
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.port_names import is_mask
from fixturegen.core.signature import Port
from fixturegen.core.structs import replace
from fixturegen.core.tensor import describe
from fixturegen.data.array import load_array_file
from fixturegen.data.picture import load_image
from fixturegen.tensors.arrays import Array, to_array

Arrays = dict[str, Array]
DynamicAxes = dict[str, dict[int, str]]
"""The dynamic axes of each input, with their labels."""


@dataclass(frozen=True)
class Feed:
    inputs: Arrays
    varies: str = ""
    """How it differs from the first feed, in words."""


BATCH, OTHER_AXES = "another batch size", "other sizes of its dynamic axes"


def first_inputs(ports: Sequence[Port], example: Sequence[Array], options: ImportOptions) -> Arrays:
    """For each input, the user's file, else the source's example, else made-up values."""
    names = [port.name for port in ports]
    for name in options.named:
        if name not in names:
            raise invalid(f'the model has no input "{name}"', suggestion(name, names))
    if example and len(example) != len(ports):
        problem = f"the example has {len(example)} tensors, for the inputs {', '.join(names)}"
        raise invalid(problem, "Return one tensor for each input")
    shapes = by_input("--shape", options.shapes, names)
    types = by_input("--type", options.types, names)
    files = by_input("--input", options.files, names)
    if options.preset and all(map(_is_array, files.values())):
        raise invalid("--preset has no photo to prepare", "Add --input with a photo")
    inputs = {}
    for at, port in enumerate(ports):
        name, own = port.name, example[at] if example else None
        declared = replace(port, type=own.dtype.name) if own is not None else port
        wanted = Port(name, types.get(name, declared.type), shapes.get(name, declared.shape))
        if name in files:
            array = _read(files[name], wanted, own, options.preset)
        elif own is not None and _fits(wanted, own):
            array = own
        else:
            array = _made_up(wanted, at)
        for limit, whose in ((wanted, "is to be"), (declared, "is declared as")):
            if not _fits(limit, array):
                found = f"{files.get(name, 'the flags')}: {describe(array.dtype.name, array.shape)}"
                problem = f'{found} does not fit input "{name}", which {whose} {limit}'
                raise invalid(problem, "Make them agree. Nothing is cast or reshaped")
        inputs[name] = array
    return inputs


def _fits(port: Port, array: Array) -> bool:
    return port.type in (None, array.dtype.name) and port.takes_shape(array.shape)


def _is_array(path: str) -> bool:
    return path.lower().endswith((".npy", ".pb"))


def _read(path: str, port: Port, own: Array | None, preset: Preset | None) -> Array:
    if not _is_array(path):
        shape = own.shape if own is not None else (1, 3, None, None)
        port = replace(port, shape=port.shape or shape)
        return to_array(load_image(path, InputRule(image=path, preset=preset), port))
    tensor = load_array_file(path)
    if tensor.type.name not in TYPES:
        raise invalid(f"{path} holds {tensor}", f"Inputs can be {', '.join(TYPES)}")
    return to_array(tensor)


def _made_up(port: Port, seed: int) -> Array:
    if port.shape is None or None in port.shape[1:]:
        known = "" if port.shape is None else f", as it is {port}"
        problem = f'the size of input "{port.name}" is unknown{known}'
        remedy = f"Add --shape {port.name}=1,3,224,224 with its real sizes, or --input with a file"
        raise UsageError("missing-shape", problem, remedy)
    shape = tuple(dim if isinstance(dim, int) else 1 for dim in port.shape)
    dtype, name = np.dtype(port.type or "float32"), port.name.lower()
    if math.prod(shape) * dtype.itemsize > limits.SYNTHETIC_BYTES:
        problem = f'input "{port.name}" would be {describe(dtype.name, shape)}, over 256 MiB'
        raise UsageError("too-large", problem, "Give a smaller --shape")
    if is_mask(name):
        return np.ones(shape, dtype)
    values = uniform(shape, seed)
    if dtype.kind != "f":
        return np.asarray(values >= 0.5, dtype)  # 0 and 1 index any table
    if "box" in name and shape[-1:] == (4,):
        values = np.sort(values, axis=-1) * 100  # corners in order, some pixels apart
    return values.astype(dtype)


def uniform(shape: tuple[int, ...], seed: int) -> Array:
    """In [0, 1), from raw bits, as NumPy's distributions may change between releases."""
    bits = np.random.PCG64(seed).random_raw(math.prod(shape)).reshape(shape)
    return np.asarray((bits >> 40) / 2**24)


def dynamic_axes(ports: Sequence[Port], inputs: Arrays, options: ImportOptions) -> DynamicAxes:
    """Those that the source declares, and those that the user asks for."""
    chosen: dict[str, dict[int, str | None]] = {
        port.name: {axis: None for axis, dim in enumerate(port.shape or ()) if dim is None}
        for port in ports
    }
    for name, (axis, label) in options.dynamic:
        targets = [p for p in ports if name in (None, p.name) and inputs[p.name].ndim > axis]
        if not targets:
            raise invalid(f"{name or 'the model'} has no axis {axis}", "Axes count from 0")
        for port in targets:
            if port.shape is not None and port.shape[axis] is not None:
                problem = f'the source fixes axis {axis} of "{port.name}" at {port.shape[axis]}'
                remedy = "Save it again with that axis free: dynamic_shapes, or None in InputSpec"
                raise UsageError("static-source", problem, remedy)
            chosen[port.name][axis] = label
    return _labelled(chosen, inputs)


def _labelled(chosen: Mapping[str, Mapping[int, str | None]], inputs: Arrays) -> DynamicAxes:
    axes: DynamicAxes = {name: {} for name in chosen}
    sizes: dict[str, int] = {}
    for name, free in chosen.items():
        for axis, given in free.items():
            size, label = inputs[name].shape[axis], given or (f"axis{axis}" if axis else "batch")
            if sizes.setdefault(label, size) != size:
                if given:
                    problem = f'axes labelled "{label}" have the sizes {sizes[label]} and {size}'
                    raise invalid(problem, "Give them different labels")
                label = f"{name}_{label}"
            axes[name][axis] = label
    return axes


def told_apart(
    axes: DynamicAxes, symbols: Mapping[str, Sequence[str]], options: ImportOptions
) -> DynamicAxes:
    """Axes that the source keeps independent share no default label, which would tie them."""
    given = {label for _, (_, label) in options.dynamic}
    owners: dict[str, str] = {}
    result = {name: dict(free) for name, free in axes.items()}
    for name, own in symbols.items():
        for axis, label in axes[name].items():
            if label not in given and owners.setdefault(label, own[axis]) != own[axis]:
                result[name][axis] = f"{name}_{label}"
    return result


def feeds(inputs: Arrays, axes: DynamicAxes) -> list[Feed]:
    """The inputs, and for each kind of dynamic axis, larger and smaller ones.

    The smaller ones are for a model that has an upper bound, such as a number of positions.
    """
    batch = {free[0] for free in axes.values() if 0 in free}
    others = {label for free in axes.values() for label in free.values()} - batch
    found = [Feed(inputs)]
    for varies, labels in ((BATCH, batch), (OTHER_AXES, others)):
        for grow in (True, False):
            resized = dict(inputs)
            for name, free in axes.items():
                for axis in (axis for axis, label in free.items() if label in labels):
                    resized[name] = _resized(resized[name], axis, grow)
            if any(resized[name].shape != array.shape for name, array in inputs.items()):
                found.append(Feed(resized, varies))
    return found


def _resized(array: Array, axis: int, grow: bool) -> Array:
    if not grow:
        return array.take(range((array.shape[axis] + 1) // 2), axis)
    # Equal samples would hide an export that mixes them up. Rolling keeps every value valid.
    more = np.roll(array, 1, axis=min(1, array.ndim - 1))
    return np.concatenate([array, more], axis)


# The positive ones are for a model that takes a logarithm or a root of its input.
_SPANS = {
    "probe_signed": (-4, 4),
    "probe_small": (-0.002, 0.002),
    "probe_large": (-256, 256),
    "probe_small_positive": (0, 0.002),
    "probe_large_positive": (0, 256),
}
_WORD = "[A-Z]?[a-z]+|[A-Z]+"
_GEOMETRY = re.compile("(mask|b?box|roi|shape|size|scale|len|length|info)(s|es)?")


def probes(first: Arrays) -> dict[str, Feed]:
    """Inputs of other signs and scales, on which an export is compared but nothing is recorded.

    Integers, masks, boxes and sizes keep their values, as most others are invalid.
    """
    free = [
        name
        for name, array in first.items()
        if array.dtype.kind == "f" and array.size
        if not any(_GEOMETRY.fullmatch(word.lower()) for word in re.findall(_WORD, name))
    ]
    return {
        probe: Feed(
            first | {name: _spread(first[name], *span, at) for at, name in enumerate(free, 1000)},
            f"made-up inputs from {span[0]} to {span[1]} ({probe})",
        )
        for probe, span in _SPANS.items()
        if free
    }


def _spread(like: Array, low: float, high: float, seed: int) -> Array:
    values = np.asarray(low + (high - low) * uniform(like.shape, seed), like.dtype)
    if low < 0:  # so that even a single number is negative
        values.flat[0] = -abs(values.flat[0])
    return values
