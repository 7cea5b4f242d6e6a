"""Makes batches of pictures, as an input's rule or the model's preprocessor file says."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fixturegen.config.rules import InputRule
from fixturegen.core import limits
from fixturegen.core.copying import replace
from fixturegen.core.signature import Port
from fixturegen.core.tensor import Tensors
from fixturegen.inputs.batches import (
    Batch,
    Intake,
    deal,
    fixed_batch,
    mismatch,
    only_input,
    place_of,
    require_within,
    shaped,
)
from fixturegen.inputs.kinds import PREPROCESSOR
from fixturegen.inputs.picture import load_image, read_picture
from fixturegen.inputs.preprocessor import read_preprocessor
from fixturegen.tensors.arrays import Array, dtype_of, from_array, to_array


def read(paths: Sequence[str], intake: Intake) -> Iterator[Batch]:
    rules = {name: replace(rule, shape=None) for name, rule in intake.rule.inputs.items()}
    ruled = [port for port in intake.open_ports if rules.get(port.name, InputRule()) != InputRule()]
    fitting = [port for port in intake.open_ports if port.shape is None or len(port.shape) > 2]
    fitting = [port for port in fitting if "mask" not in port.name]
    port = only_input(ruled or fitting, intake, paths[0], "a picture")
    config = None if ruled else intake.companions.get(PREPROCESSOR)
    for rows, warnings in deal(paths[0], len(paths), fixed_batch(port, 3), intake):
        files = [paths[row] for row in rows]
        if config:
            tensors = _preprocessed(files, config, port, intake)
        else:
            tensors = _by_rule(files, rules.get(port.name, InputRule()), port)
        yield Batch(tensors, [place_of(file, "") for file in files], warnings=warnings)


def _by_rule(paths: Sequence[str], rule: InputRule, port: Port) -> Tensors:
    if len(paths) == 1:
        return {port.name: load_image(paths[0], rule, port)}
    single = replace(port, shape=port.shape and (1, *port.shape[1:]))
    arrays = []
    for path in paths:
        arrays.append(to_array(load_image(path, rule, single)))
        _require_room(path, arrays[-1], len(paths))
    _require_one_size(paths, arrays)
    return {port.name: from_array(np.concatenate(arrays))}


def _preprocessed(paths: Sequence[str], config: str, port: Port, intake: Intake) -> Tensors:
    preprocessor, element = read_preprocessor(config), port.element
    if not element.inexact:
        problem = f'{config} makes floats, but input "{port.name}" is {port}'
        raise mismatch(
            problem, "Set `resize` or `crop` in an `inputs` rule, which then is followed"
        )
    arrays = []
    for path in paths:
        arrays.append(preprocessor.pixels(read_picture(path, "RGB", over_white=False)))
        _require_room(path, arrays[-1], len(paths))
    if not preprocessor.pads:
        _require_one_size(paths, arrays)
    shape = len(arrays), *np.max([array.shape for array in arrays], axis=0).tolist()
    require_within(paths[0], element.byte_size(math.prod(shape)), limits.DATA_BYTES, "bytes")
    pixels, seen = np.zeros(shape, dtype_of(element)), np.zeros((shape[0], *shape[2:]), bool)
    for row, array in enumerate(arrays):
        _, height, width = array.shape
        pixels[row, :, :height, :width], seen[row, :height, :width] = array, True
    if port.shape and port.shape[-1] == 3 and port.shape[-3] != 3:
        pixels = pixels.transpose(0, 2, 3, 1)
    tensors = {port.name: shaped(config, pixels, port)}
    for mask in intake.open_ports:
        if mask.name == "pixel_mask" and mask.takes_shape(seen.shape):
            tensors[mask.name] = from_array(seen.astype(dtype_of(mask.element)))
    return tensors


def _require_room(path: str, array: Array, count: int) -> None:
    require_within(path, array.nbytes * count, limits.DATA_BYTES, "bytes in its batch")


def _require_one_size(paths: Sequence[str], arrays: Sequence[Array]) -> None:
    for path, array in zip(paths, arrays, strict=True):
        if array.shape != arrays[0].shape:
            problem = f"{path} becomes {list(array.shape)}, and {paths[0]} {list(arrays[0].shape)}"
            raise mismatch(f"{problem}, so they cannot share a batch", "Set `crop`, or batch = 1")
