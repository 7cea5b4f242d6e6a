"""Makes batches of pictures, as an input's rule or the model's folder says."""

from collections.abc import Iterator, Sequence

import numpy as np

from fixturegen.config.rules import InputRule
from fixturegen.core import limits
from fixturegen.core.port_names import is_mask
from fixturegen.core.signature import Port
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.data import pretrained
from fixturegen.data.batches import Batch, Intake, mismatch, place_of, require_within
from fixturegen.data.fitting import fixed_batch, only_input, shaped, split_rows, stacked
from fixturegen.data.picture import MAX_PIXELS, load_image, read_picture
from fixturegen.tensors.arrays import from_array, to_array


def read(paths: Sequence[str], intake: Intake) -> Iterator[Batch]:
    rules = {name: replace(rule, shape=None) for name, rule in intake.rule.inputs.items()}
    ruled = [port for port in intake.open_ports if rules.get(port.name, InputRule()) != InputRule()]
    fitting = [port for port in intake.open_ports if port.shape is None or len(port.shape) > 2]
    fitting = [port for port in fitting if not is_mask(port.name)]
    port = only_input(ruled or fitting, intake, paths[0], "a picture")
    rule, single = rules.get(port.name, InputRule()), port.shape and (1, *port.shape[1:])
    for rows, warnings in split_rows(paths[0], len(paths), fixed_batch(port, 3), intake):
        files = [paths[row] for row in rows]
        if not ruled and pretrained.stated_steps(intake.companions, "image_processor"):
            tensors = _processed(files, port, intake)
        elif len(files) == 1:
            tensors = {port.name: load_image(files[0], rule, port)}
        else:
            each = (to_array(load_image(f, rule, replace(port, shape=single))) for f in files)
            tensors = {port.name: from_array(stacked(files, each))}
        yield Batch(tensors, [place_of(file, "") for file in files], warnings=warnings)


def _processed(paths: Sequence[str], port: Port, intake: Intake) -> Tensors:
    process = pretrained.image_processor(intake.companions)
    pictures = [read_picture(path, "RGB", over_white=False) for path in paths]
    size = getattr(process.inner, "size", None) or {}
    short = 0 if size.get("longest_edge") else size.get("shortest_edge") or 0
    for path, picture in zip(paths, pictures, strict=True):
        resized = short**2 * max(picture.size) // min(picture.size)
        require_within(path, resized, MAX_PIXELS, "pixels")
    if getattr(process.inner, "do_pad", False) or len(paths) == 1:  # padding needs the whole batch
        one = process(pictures[:1])["pixel_values"].nbytes if len(paths) > 1 else 0
        require_within(paths[0], one * len(paths), limits.DATA_BYTES, "bytes in its batch")
        arrays = process(pictures)
    else:
        arrays = {"pixel_values": stacked(paths, (process([p])["pixel_values"] for p in pictures))}
    pixels = arrays.pop("pixel_values")
    if not np.isfinite(pixels).all() or (pixels.dtype.kind == "f" and not port.element.inexact):
        problem = f'{process.path} makes pixels that do not fit "{port.name}", which is {port}'
        raise mismatch(problem, "Check its `image_std`, or set the steps in an `inputs` rule")
    if port.shape and port.shape[-1] == 3 and port.shape[-3] != 3:
        pixels = np.moveaxis(pixels, -3, -1)
    others = (
        p for p in intake.open_ports if p.name in arrays and p.takes_shape(arrays[p.name].shape)
    )
    tensors = {p.name: shaped(paths[0], arrays[p.name], p) for p in others}
    return {port.name: shaped(process.path, pixels, port, True)} | tensors
