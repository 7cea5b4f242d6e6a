"""Prepares a picture as a Hugging Face preprocessor_config.json describes."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import numpy as np

from fixturegen.config.rules import Pixels
from fixturegen.inputs.batches import mismatch
from fixturegen.inputs.files import read_settings
from fixturegen.inputs.picture import Extent, require_pixels
from fixturegen.tensors.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_BICUBIC = 3  # Pillow numbers its filters; 2 is bilinear
_CONVNEXT_UNCROPPED = 384
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "resample": _BICUBIC,
}
_CROPS = {"do_center_crop": True}
# A file leaves out what its class does by default, and what a lone number in `size` means.
_CLASSES: dict[str, dict[str, Any]] = {
    "ViT": {"size": 224},
    "Siglip": {"size": 224, "resample": _BICUBIC},
    "DeiT": {"size": 256, "resample": _BICUBIC} | _CROPS,
    "Beit": {"size": 256, "resample": _BICUBIC} | _CROPS,
    "Blip": {"size": 384} | _OPENAI,
    "Segformer": {"size": 512} | _IMAGENET,
    "CLIP": {"size": 224, "square": False} | _OPENAI | _CROPS,
    "Bit": {"size": 224, "square": False} | _OPENAI | _CROPS,
    "MobileNetV1": {"size": 256, "square": False} | _CROPS,
    "MobileNetV2": {"size": 256, "square": False} | _CROPS,
    "ConvNext": {"size": 384, "square": False, "crop_pct": 224 / 256},
    "Detr": {"size": 800, "square": False, "max_size": 1333, "pads": True} | _IMAGENET,
}
_IDLE_KEYS = ("do_convert_rgb", "processor_class")
_INSTEAD = "Describe the steps in an `inputs` rule, or use `prepare`"


class _Sides(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    height: Pixels | None = None
    width: Pixels | None = None
    shortest_edge: Pixels | None = None
    longest_edge: Pixels | None = None

    def __post_init__(self) -> None:
        if not self.shortest_edge and not (self.height and self.width):
            raise ValueError("it needs `shortest_edge`, or `height` and `width`")


class Preprocessor(msgspec.Struct, frozen=True):
    size: Pixels | _Sides
    square: bool = True
    pads: bool = False
    """Pictures of unequal size may share a batch."""
    do_resize: bool = True
    max_size: Pixels | None = None
    resample: Literal[0, 1, 2, 3, 4, 5] = 2
    crop_pct: Annotated[float, msgspec.Meta(ge=0.01)] | None = None
    do_center_crop: bool = False
    crop_size: Pixels | _Sides = 224
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: float | tuple[float, float, float] = 0.5
    image_std: float | tuple[float, float, float] = 0.5
    pad_size: None = None

    def __post_init__(self) -> None:
        numbers = np.hstack([self.rescale_factor, self.image_mean, self.image_std])
        if not np.isfinite(numbers).all() or (self.do_normalize and not np.all(self.image_std)):
            raise ValueError("its numbers must be finite, and `image_std` cannot hold 0")

    def pixels(self, picture: "Image") -> Array:
        """With their channels first."""
        resized, cropped = self._sizes((picture.height, picture.width))
        require_pixels(resized, cropped)
        top, left = ((full - kept) // 2 for full, kept in zip(resized, cropped, strict=True))
        picture = picture.resize(resized[::-1], self.resample)
        values: Array = np.asarray(picture.crop((left, top, left + cropped[1], top + cropped[0])))
        values = (values * (self.rescale_factor if self.do_rescale else 1.0)).astype("f4")
        if self.do_normalize:
            values = (values - np.array(self.image_mean, "f4")) / np.array(self.image_std, "f4")
        return values.transpose(2, 0, 1)

    def _sizes(self, own: Extent) -> tuple[Extent, Extent]:
        """The size after resizing, and after cropping."""
        size = self.size
        if isinstance(size, int):
            size = _Sides(size, size) if self.square else _Sides(None, None, size, self.max_size)
        short = size.shortest_edge
        if not self.do_resize:
            resized = own
        elif short and self.crop_pct:
            square, whole = (short, short), short >= _CONVNEXT_UNCROPPED
            return square if whole else _scaled(own, int(short / self.crop_pct)), square
        elif short:
            resized = _scaled(own, short, size.longest_edge)
        else:
            resized = size.height or 1, size.width or 1
        if not self.do_center_crop:
            return resized, resized
        crop = self.crop_size
        if isinstance(crop, int):
            return resized, (crop, crop)
        return resized, (crop.height or resized[0], crop.width or resized[1])


def _scaled(own: Extent, short: int, longest: int | None = None) -> Extent:
    exact: float = short
    if longest and max(own) / min(own) * short > longest:
        exact = longest * min(own) / max(own)
        short = max(round(exact), 1)
    long = max(own) if min(own) == short else int(exact * max(own) / min(own))
    return (long, short) if own[1] < own[0] else (short, long)


def read_preprocessor(path: str) -> Preprocessor:
    settings = read_settings(path)
    stated = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    name = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast)?$", "", str(stated))
    if stated is None:  # a file written by hand, which says all that it wants
        defaults = _CLASSES["ConvNext"] if "crop_pct" in settings else {}
        if unknown := sorted(settings.keys() - {*Preprocessor.__struct_fields__, *_IDLE_KEYS}):
            problem = f"{path} names no `image_processor_type`, so `{unknown[0]}` has no meaning"
            raise mismatch(problem, _INSTEAD)
    elif name in _CLASSES:
        defaults = _CLASSES[name]
        # Each class reads only its own keys.
        own = {"crop_pct", "max_size", "do_center_crop"}
        settings = {k: v for k, v in settings.items() if k not in own or k in defaults}
    else:
        problem = f"{path} describes a {stated}, and the known ones are {', '.join(_CLASSES)}"
        raise mismatch(problem, _INSTEAD)
    try:
        return msgspec.convert(defaults | settings, Preprocessor)
    except msgspec.ValidationError as error:
        raise mismatch(f"{path} cannot be followed: {error}", _INSTEAD) from error
