"""Turns a picture into an input: resized, cropped and normalised as its rule says."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from fixturegen.config.rules import InputRule
from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.core.files import checked_head
from fixturegen.core.signature import Dim, Port
from fixturegen.core.tensor import ElementType, Tensor, describe
from fixturegen.data.files import import_extra
from fixturegen.tensors.arrays import Array, dtype_of, from_array

if TYPE_CHECKING:
    from PIL.Image import Image

Extent = tuple[int, int]
"""Height, then width."""

MAX_PIXELS = 80_000_000
_BILINEAR = 2  # in Pillow, which may not be installed
# Listed, as Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PRESET_SIDE, _IMAGENET_MARGIN = 224, 256 / 224
_PRESETS = {  # scale, then mean and std in RGB order
    "imagenet": (1 / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "caffe": (1.0, [123.0, 117.0, 104.0], [58.395, 57.12, 57.375]),
}


@dataclass(frozen=True)
class _Layout:
    """What an input's declared shape says of the picture."""

    batch: tuple[int, ...]
    channels: int
    height: int | None
    width: int | None
    channels_last: bool

    def shape(self, size: Extent) -> tuple[int, ...]:
        axes = (*size, self.channels) if self.channels_last else (self.channels, *size)
        return self.batch + axes

    def arranged(self, pixels: Array) -> Array:
        """From pixels with their channels last."""
        values = pixels if self.channels_last else pixels.transpose(2, 0, 1)
        return np.broadcast_to(values, self.batch + values.shape).copy()


def load_image(path: str, rule: InputRule, port: Port) -> Tensor:
    """The picture at `path` as a value for `port`. A fixed batch holds copies of it."""
    layout = layout_of(port, rule, path)
    picture = read_picture(path, _MODES[layout.channels])
    return from_array(layout.arranged(pixels_of(picture, rule, port, path)))


def pixels_of(picture: "Image", rule: InputRule, port: Port, name: str = "a picture") -> Array:
    """With the channels last."""
    layout = layout_of(port, rule, name)
    with _blamed(name, port):
        resized, cropped = sizes_of((picture.height, picture.width), rule, layout)
        _require_fit(resized, cropped, layout.shape(cropped), port.element, port)
        top, left = (round((full - kept) / 2) for full, kept in zip(resized, cropped, strict=True))
        picture = picture.convert(_MODES[layout.channels]).resize(resized[::-1], _BILINEAR)
        picture = picture.crop((left, top, left + cropped[1], top + cropped[0]))
        return _normalised(np.asarray(picture).reshape(*cropped, -1), rule, port.element)


@contextmanager
def _blamed(name: str, port: Port) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        problem = f'{name} cannot become input "{port.name}", which is {port}: {error.args[0]}'
        raise Fault("image-mismatch", problem, *error.args[1:]) from error


def layout_of(port: Port, rule: InputRule, name: str = "a picture") -> _Layout:
    with _blamed(name, port):
        if port.element.kind not in ("float", "int", "uint") or port.element.bits < 8:
            raise ValueError("its type cannot hold pixels", "Give it a `file` instead")
        return _layout(port, rule)


def _layout(port: Port, rule: InputRule) -> _Layout:
    shape = (None,) * 4 if port.shape is None else port.shape
    if len(shape) < 3:
        remedy = "Prepare the array yourself, and give it as a .npy `file`"
        raise ValueError("an image needs axes for channels, height and width", remedy)
    first, middle, last = shape[-3:]
    if len(shape) == 3 and re.fullmatch("(?i)n|.*batch.*", str(first)) and last not in _MODES:
        first = 1  # a batch of grey pictures
    counts = {"nchw": _channel_count(first), "nhwc": _channel_count(last)}
    layouts = [rule.layout] if rule.layout else [name for name, count in counts.items() if count]
    if len(layouts) != 1:
        raise ValueError(
            "its shape does not show the channel axis", 'Set layout = "nchw" or "nhwc"'
        )
    channels_last = layouts == ["nhwc"]
    channels, height, width = (last, first, middle) if channels_last else (first, middle, last)
    if _fixed(channels) not in (None, *_MODES):
        raise ValueError(f"an image has 1, 3 or 4 channels, not {channels}", "Check `layout`")
    batch = tuple(_fixed(dim) or 1 for dim in shape[:-3])
    return _Layout(batch, _fixed(channels) or 3, _fixed(height), _fixed(width), channels_last)


def _fixed(dim: Dim) -> int | None:
    return dim if isinstance(dim, int) else None


def _channel_count(dim: Dim) -> int | None:
    if isinstance(dim, str):
        return 3 if re.fullmatch("(?i)c|.*channel.*", dim) else None
    return dim if dim in _MODES else None


def read_picture(path: str, mode: str, *, over_white: bool = True) -> "Image":
    checked_head(path)
    return decoded(path, None, mode, over_white)


def opened(file: str | bytes) -> Any:
    """Only its header is read so far."""
    source = io.BytesIO(file) if isinstance(file, bytes) else file
    with warnings.catch_warnings(action="ignore"):
        return import_module("PIL.Image").open(source, formats=_FORMATS)


def decoded(
    path: str, data: bytes | None, mode: str, over_white: bool = True, upright: bool = True
) -> "Image":
    """From `data`, or else from the file."""
    purpose = f"Reading the image {path}"
    pil, ops = (import_extra(name, "images", purpose) for name in ("PIL.Image", "PIL.ImageOps"))
    try:
        with warnings.catch_warnings(action="ignore"), opened(data or path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise pil.DecompressionBombError
            turned = ops.exif_transpose(stored) if upright else stored
            return _converted(pil, turned, mode, over_white)
    except pil.DecompressionBombError as error:
        problem = f"{path} has more than {MAX_PIXELS:,} pixels"
        raise Fault("too-large", problem, "Scale it down") from error
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        cause = str(error)
        if isinstance(error, pil.UnidentifiedImageError):
            cause = f"it is damaged, or none of {', '.join(_FORMATS)}"
        problem = f"{path} is not a usable image: {cause}"
        raise Fault("invalid-image", problem, "Save it again as PNG or JPEG") from error


def _converted(pil: Any, picture: "Image", mode: str, over_white: bool) -> "Image":
    # Pillow would clip deep samples to 255, which leaves a white picture.
    if picture.mode.startswith("I;16"):
        picture = pil.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    elif picture.mode in ("I", "F"):
        raise ValueError("its 32-bit samples have no known range")
    if over_white and picture.has_transparency_data and mode != "RGBA":
        # The colour under a transparent pixel is arbitrary, so show what a viewer shows.
        white = pil.new("RGBA", picture.size, "white")
        picture = pil.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert(mode)


def sizes_of(size: Extent, rule: InputRule, layout: _Layout) -> tuple[Extent, Extent]:
    """The size after resizing, and after cropping."""
    resize, given = ((s[0], s[1]) if isinstance(s, list) else s for s in (rule.resize, rule.crop))
    crop = (given, given) if isinstance(given, int) else given
    wanted = (layout.height or _PRESET_SIDE, layout.width or _PRESET_SIDE)
    if rule.preset == "imagenet":
        crop = crop or wanted
        resize = resize or round(max(crop) * _IMAGENET_MARGIN)
    elif rule.preset == "caffe":
        resize = resize or wanted
    elif not resize and not crop:
        zoom = layout.height / size[0] if layout.height else (layout.width or size[1]) / size[1]
        height, width = (max(1, round(side * zoom)) for side in size)
        resize = (layout.height or height, layout.width or width)
    if isinstance(resize, int):  # the short side, rounded as torchvision does
        resize = (size[0] * resize // min(size), size[1] * resize // min(size))
        crop = crop or (layout.height or resize[0], layout.width or resize[1])
    return resize or size, crop or resize or size


def _require_fit(
    resized: Extent, cropped: Extent, shape: tuple[int, ...], element: ElementType, port: Port
) -> None:
    size = element.byte_size(math.prod(shape))
    if math.prod(resized) > MAX_PIXELS or size > limits.SYNTHETIC_BYTES:
        raise Fault(
            "too-large",
            f'input "{port.name}" would be {describe(element.name, shape)}, cut from '
            f"{resized[0]}x{resized[1]} pixels; the limits are 256 MiB and {MAX_PIXELS:,} pixels",
            "Set a smaller `resize`, as [height, width]",
        )
    if cropped[0] > resized[0] or cropped[1] > resized[1]:
        problem = f"a crop of {list(cropped)} does not fit in {list(resized)} pixels"
        raise ValueError(problem, "Set a larger `resize`")
    if not port.takes_shape(shape):
        remedy = "Mend `resize` and `crop`, or leave them out to take the model's size"
        raise ValueError(f"the rule gives {describe(element.name, shape)}", remedy)


def _normalised(pixels: Array, rule: InputRule, element: ElementType) -> Array:
    """(pixel * scale - mean) / std, for pixels with their channels last."""
    count = pixels.shape[-1]
    plain = (1 / 255 if element.inexact else 1.0, [0.0], [1.0])
    scale, mean, std = _PRESETS.get(rule.preset or "", plain)
    if rule.channels == "bgr" and count > 1:
        pixels, mean, std = pixels[..., [2, 1, 0, 3][:count]], mean[::-1], std[::-1]
    mean, std = rule.mean or mean, rule.std or std
    if {len(mean), len(std)} - {1, count}:
        problem = f"`mean` has {len(mean)} values and `std` {len(std)}, for {count} channel(s)"
        raise ValueError(problem, "Set both, with one value or with one for each channel")
    if rule.scale is None and scale < 1 < max(mean + std):
        problem = "`mean` or `std` is above 1, but pixels are scaled to 0-1"
        raise ValueError(problem, "Set scale = 1 to keep them at 0-255")
    with np.errstate(all="ignore"):
        values: Array = (pixels * (scale if rule.scale is None else rule.scale) - mean) / std
        typed = values.astype(dtype_of(element))
    if not (np.isfinite(typed) if element.inexact else typed == values).all():
        remedy = "Mend `scale`, `mean` and `std`. For integers, use `resize` and `crop`, no preset"
        raise ValueError(f"the normalised pixels do not fit {element.name}", remedy)
    return typed
