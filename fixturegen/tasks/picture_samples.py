"""Draws the pictures of a suite, and saves them as people do."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fixturegen.core.lazy import lazy
from fixturegen.core.sample import Picture
from fixturegen.core.structs import replace
from fixturegen.tasks.base import Probe
from fixturegen.tensors.arrays import Array

if TYPE_CHECKING:
    from PIL import Image
else:
    Image = lazy("PIL.Image")

Size = tuple[int, int]
"""Width, then height. Each here has a simple ratio, so that libraries round it alike."""

_ORIENTATION = 0x0112
# What a camera stores for each EXIF orientation, which is the viewer's turn undone.
_STORED = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    8: "ROTATE_270",
}


def example() -> Picture:
    """Made without Pillow, which a replay may lack, and to the same bytes everywhere."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    y, x = np.mgrid[:80, :120]
    rings = np.stack([((x - 50) ** 2 + (y - 45) ** 2) // 150 % 2 * 200, 2 * x, 240 - 3 * y], -1)
    rows = b"".join(b"\0" + row.tobytes() for row in rings.astype(np.uint8))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 120, 80, 8, 2, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    return Picture("rings.png", "image/png", b"\x89PNG\r\n\x1a\n" + head + body)


def drawn(seed: int, size: Size) -> "Image.Image":
    """Patterned things on a ground below a sky. Classifiers answer to texture and colour most."""
    chance, (width, height) = np.random.RandomState(seed), size
    y, x = (axis.astype(np.float32) for axis in np.ogrid[:height, :width])
    y, x = (y - height / 2) / min(size), (x - width / 2) / min(size)

    def clouds(cells: float) -> Array:
        grid = chance.randn(int(cells * height / min(size)) + 2, int(cells * width / min(size)) + 2)
        field = Image.fromarray(grid.astype(np.float32)).resize(size, Image.Resampling.BICUBIC)
        return np.asarray(field)

    def mixed(share: Array, one: Array, other: Array) -> Array:
        """Of colours or pictures, with the channels first."""
        one, other = (own.astype("f4").reshape(3, *own.shape[1:] or (1, 1)) for own in (one, other))
        return np.asarray(other + np.clip(share, 0, 1) * (one - other), np.float32)

    def pattern(kind: int, u: Array, v: Array) -> Array:
        pace = chance.uniform(35, 90)
        waves = (
            lambda: np.sin(pace * u + 1.5 * clouds(5)),
            lambda: np.sin(pace * u) * np.sin(pace * v),
            lambda: np.sin(pace * np.hypot(u, v)),
            lambda: clouds(pace / 3) - 0.5,
            lambda: np.sin(int(pace / 4) * np.arctan2(v, u)),
            lambda: np.minimum(np.sin(pace * u), np.sin(pace * v)) + 0.7,
        )
        bright, dark = chance.permutation([250.0, 150.0, 40.0]), chance.uniform(0, 110, 3)
        return mixed(0.5 + 3 * waves[kind % len(waves)](), bright, dark)

    sky = mixed(0.3 + y + 0.25 * clouds(4), np.full(3, 240.0), chance.uniform(0.6, 1, 3) * 220)
    soil = mixed(0.5 + 0.3 * clouds(60), chance.uniform(90, 200, 3), chance.uniform(10, 80, 3))
    pixels = mixed(60 * (y - 0.05 - 0.05 * clouds(3)), soil, sky)
    # Two lie at the ends, which a crop cuts off.
    things = [(x.min() + 0.1, y.min() + 0.15, 0.16), (x.max() - 0.1, y.max() - 0.15, 0.2)]
    things.append((chance.uniform(-0.1, 0.1), chance.uniform(-0.1, 0.1), chance.uniform(0.3, 0.42)))
    for number, (left, top, radius) in enumerate(things):
        turn, power = chance.uniform(0, np.pi), float(chance.choice([1.5, 2, 2, 6]))
        u = (x - left) * math.cos(turn) + (y - top) * math.sin(turn)
        v = (y - top) * math.cos(turn) - (x - left) * math.sin(turn)
        reach = (abs(u) ** power + abs(1.2 * v) ** power) ** (1 / power) / radius
        light = np.clip(1.1 - 0.4 * reach**2 - 0.5 * (y - top), 0.2, 1.1)
        pixels = mixed(60 * (1 - reach), light * pattern(seed + number, u, v), pixels)
    # Grain tells one resampling filter from another.
    pixels = pixels + 7 * clouds(min(*size, 400) / 1.5)
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8).transpose(1, 2, 0))


def _saved(
    name: str, holds: str, picture: "Image.Image", kind: str = "jpeg", **options: Any
) -> Probe:
    # With colour at full resolution, JPEG decoders differ least.
    usual = {"quality": 75, "subsampling": 0} if kind == "jpeg" else {}
    picture.save(file := io.BytesIO(), kind, **(usual | options))
    item = Picture(f"{name}.{kind.replace('jpeg', 'jpg')}", f"image/{kind}", file.getvalue())
    return Probe(f"picture_{name}", item, holds)


def plain() -> Iterator[Probe]:
    """More than a suite needs. They are large, as resizing then evens out a decoder's noise."""
    for seed in range(10):
        size = (600, 900) if seed % 3 == 1 else (900, 600)
        yield _saved(f"plain_{seed}", "a JPEG", drawn(seed, size), quality=60)


def small() -> Iterator[Probe]:
    for seed in range(20, 24):
        yield _saved(f"small_{seed - 19}", "a small JPEG", drawn(seed, (144, 96)))


def various(unresized: Size) -> Iterator[Probe]:
    """`unresized` is a size that the model's own steps leave as it is."""
    yield _saved("png", "a PNG", drawn(30, (240, 160)), "png")
    # Without antialiasing, its dots become noise.
    dots = drawn(35, (384, 256)).resize((768, 512)).convert("1")
    yield _saved("scan", "a PNG of black and white dots", dots, "png")
    camera: dict[str, Any] = {"subsampling": 2, "progressive": True}
    yield _saved("progressive", "a progressive JPEG", drawn(31, (720, 480)), **camera)
    yield replace(_saved("webp", "a WebP", drawn(32, (480, 320)), "webp"), may_refuse=True)
    for seed in (33, 34):
        probe = _saved(f"unresized_{seed - 32}", "a JPEG of a fitting size", drawn(seed, unresized))
        yield replace(probe, immune_to="resize")
    yield from (replace(probe, suspects="channels") for probe in _of_other_colours())
    yield from (replace(probe, suspects="resize") for probe in _of_other_sizes())
    for tag, turn in _STORED.items():
        (exif := Image.Exif())[_ORIENTATION] = tag
        stored = drawn(60 + tag, (420, 280)).transpose(Image.Transpose[turn])
        probe = _saved(f"exif_{tag}", f"a JPEG with the EXIF orientation {tag}", stored, exif=exif)
        yield replace(probe, suspects="orientation")


def _of_other_colours() -> Iterator[Probe]:
    for seed, kind, size in ((40, "jpeg", (480, 320)), (41, "png", (240, 160))):
        grey = _saved(
            f"grey_{kind}", f"a grey {kind.upper()}", drawn(seed, size).convert("L"), kind
        )
        yield replace(grey, immune_to="channels")
    yield _saved("palette", "a PNG with a palette", drawn(42, (300, 200)).quantize(64), "png")
    yield _saved("cmyk", "a JPEG in CMYK", drawn(43, (360, 240)).convert("CMYK"))
    yield _saved("opaque", "an opaque PNG with alpha", drawn(44, (180, 120)).convert("RGBA"), "png")
    # Black lies under its clear part, so to drop the alpha and to lay it over black are the same.
    y, x = np.mgrid[-1:1:160j, -1:1:240j]
    pixels = np.asarray(drawn(45, (240, 160)).convert("RGBA")) * (np.hypot(x, y) < 0.8)[..., None]
    cut_out = Image.fromarray(pixels)
    yield _saved("transparent", "a PNG with a clear background", cut_out, "png")
    yield _saved("grey_alpha", "a grey PNG with a clear background", cut_out.convert("LA"), "png")


def _of_other_sizes() -> Iterator[Probe]:
    yield _saved("wide", "a wide JPEG", drawn(50, (1000, 250)))
    yield _saved("tall", "a tall JPEG", drawn(51, (200, 800)))
    tiny = _saved("tiny", "a PNG of 24 by 16 pixels", drawn(52, (96, 64)).reduce(4), "png")
    large = drawn(53, (300, 200)).resize((3000, 2000))
    for probe in (tiny, _saved("large", "a JPEG of 6 megapixels", large, quality=40)):
        yield replace(probe, may_refuse=True)
