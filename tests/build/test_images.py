"""Pictures as inputs. Each model passes its input through."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support.cli import build
from tests.support.data_zoo import LFS_POINTER, assert_refused, identity, record, stored, write

PIXELS = (np.arange(4 * 6 * 3).reshape(4, 6, 3) * 3).astype(np.uint8)
GREY = PIXELS[..., 0]
COLOUR = np.array([200, 100, 50])
IMAGENET = (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
CAFFE = (COLOUR - [123, 117, 104]) / [58.395, 57.12, 57.375]


def encoded(picture, kind="PNG", **options):
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def framed():
    """COLOUR, in a black frame that only ImageNet's centre crop removes."""
    picture = Image.new("RGB", (1024, 512))
    picture.paste(tuple(COLOUR), (284, 28, 740, 484))
    return encoded(picture)


def on_its_side():
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    return encoded(np.rot90(PIXELS), exif=exif)


def palette(**options):
    picture = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6))
    picture.putpalette(PIXELS.tobytes())
    return encoded(picture, **options)


def planes(colour, height, width):
    return np.broadcast_to(colour[:, None, None], (1, 3, height, width))


PLAIN, SOLID = encoded(PIXELS), encoded(Image.new("RGB", (9, 5), tuple(COLOUR)))
CHW, HWC = PIXELS.transpose(2, 0, 1), "uint8[h,w,3]"
ALPHA = np.dstack([PIXELS, np.where(GREY > 0, 255, 0).astype(np.uint8)])
ON_WHITE = np.where(GREY[..., None] > 0, PIXELS, 255)
GOOD = {
    "imagenet": ("float[n,3,224,224]", framed(), 'preset="imagenet"', planes(IMAGENET, 224, 224)),
    "free_size": ("float[n,3,h,w]", framed(), 'preset="imagenet"', planes(IMAGENET, 224, 224)),
    "own_size": ("float[1,3,112,112]", framed(), 'preset="imagenet"', planes(IMAGENET, 112, 112)),
    "caffe": ("float[1,3,8,10]", SOLID, 'preset="caffe"', planes(CAFFE, 8, 10)),
    "bgr": ("float[1,3,2,2]", SOLID, 'preset="caffe", channels="bgr"', planes(CAFFE[::-1], 2, 2)),
    "explicit": (
        "double[3,h,w]",
        PLAIN,
        'resize=[4,6], crop=[2,4], scale=2, mean=[1,2,3], std=[4], channels="bgr"',
        ((PIXELS[1:3, 1:5, ::-1] * 2.0 - [1, 2, 3]) / 4).transpose(2, 0, 1),
    ),
    "short_side": ("uint8[4,4,3]", PLAIN, 'resize=4, layout="nhwc"', PIXELS[:, 1:5]),
    "nchw": ("float[n,3,h,w]", PLAIN, "", CHW[None] / 255),
    "nhwc": ("uint8[n,h,w,3]", PLAIN, "", PIXELS[None]),
    "named_axes": ("float[batch,num_channels,height,width]", PLAIN, "", CHW[None] / 255),
    "batch": ("uint8[2,3,4,6]", PLAIN, "", np.stack([CHW, CHW])),
    "grey_model": ("uint8[1,1,4,6]", encoded(np.dstack([GREY] * 3)), "", GREY[None, None]),
    "grey_batch": ("uint8[batch,4,6]", encoded(GREY), "", GREY[None]),
    "grey_file": (HWC, encoded(GREY), "", np.dstack([GREY] * 3)),
    "deep_file": (HWC, encoded(GREY.astype(np.uint16) * 257), "", np.dstack([GREY] * 3)),
    "alpha": (HWC, encoded(ALPHA), "", ON_WHITE),
    "alpha_model": ("uint8[h,w,4]", encoded(ALPHA), "", ALPHA),
    "palette": (HWC, palette(), "", PIXELS),
    "palette_alpha": (HWC, palette(transparency=0), "", ON_WHITE),
    "cmyk": (HWC, encoded(Image.fromarray(PIXELS).convert("CMYK"), "TIFF"), "", PIXELS),
    "rotated": (HWC, on_its_side(), "", PIXELS),
}
NCHW = "float[1,3,8,8]"
BAD = {
    "empty": (NCHW, b"", "", "empty-file", "picture"),
    "pointer": (NCHW, LFS_POINTER, "", "lfs-pointer", "picture"),
    "missing": (NCHW, None, "", "unreadable", "picture"),
    "text": (NCHW, b"<html>Not found</html>", "", "invalid-image", "picture"),
    "cut": (NCHW, framed()[:900], "", "invalid-image", "truncated"),
    "postscript": (NCHW, encoded(PIXELS, "EPS"), "", "invalid-image", "PNG"),
    "float_file": (NCHW, encoded(GREY.astype("f4"), "TIFF"), "", "invalid-image", "32-bit"),
    "vast": (NCHW, b"P5 9000 9000 255 ", "", "too-large", "80,000,000"),
    "sliver": (NCHW, encoded(Image.new("L", (9000, 1))), "resize=256", "too-large", "resize"),
    "which_axis": ("float[1,3,8,3]", PLAIN, "", "image-mismatch", "layout"),
    "wrong_layout": (NCHW, PLAIN, 'layout="nhwc"', "image-mismatch", "not 8"),
    "flat": ("float[1,784]", PLAIN, "", "image-mismatch", "float32[1,784]"),
    "strings": ("string[1,3,8,8]", PLAIN, "", "image-mismatch", "type"),
    "other_size": (NCHW, PLAIN, "resize=[5,5]", "image-mismatch", "float32[1,3,5,5]"),
    "wide_crop": (NCHW, PLAIN, "crop=8", "image-mismatch", "does not fit"),
    "grey_preset": ("float[1,1,8,8]", PLAIN, 'preset="imagenet"', "image-mismatch", "`mean`"),
    "no_scale": (NCHW, PLAIN, "mean=[123,117,104]", "image-mismatch", "scale = 1"),
    "integers": ("uint8[1,3,8,8]", PLAIN, 'preset="imagenet"', "image-mismatch", "fit uint8"),
}


def make_zoo(zoo, cases):
    rules = ""
    for name, (declared, picture, keys, *_) in cases.items():
        identity(zoo / name, declared)
        if picture is not None:
            write(zoo / name / "picture", picture)
        spec = ", ".join(filter(None, [f'image = "{name}/picture"', keys]))
        rules += f'[[model]]\nmatch = "{name}"\ninputs.x = {{ {spec} }}\n'
    return write(zoo / "fixturegen.toml", rules).parent


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    return build(make_zoo(root / "zoo", GOOD | BAD), root / "out", expect=1), root / "out"


@pytest.mark.parametrize("name", GOOD)
def test_pixels(built, name):
    run, out = built
    assert run.statuses[f"{name}/synthetic_0"] == "built", run.results[f"{name}/synthetic_0"]
    sent, expected = stored(out / name / "synthetic_0")["x"], GOOD[name][3]
    np.testing.assert_array_equal(sent, expected.astype(sent.dtype), strict=True)
    assert record(out / name / "synthetic_0")["inputs"] == {"x": "configured"}


@pytest.mark.parametrize("name", BAD)
def test_refused(built, name):
    assert_refused(*built, name, *BAD[name][3:])


def test_a_changed_picture_is_built_again(tmp_path):
    zoo, out = make_zoo(tmp_path / "zoo", {"net": (HWC, PLAIN, "")}), tmp_path / "out"
    build(zoo, out)
    write(zoo / "net/picture", encoded(PIXELS[::-1]))
    assert build(zoo, out).counts == {"built": 1}
    np.testing.assert_array_equal(stored(out / "net/synthetic_0")["x"], PIXELS[::-1])


def test_without_pillow_the_extra_is_named(tmp_path):
    zoo = make_zoo(tmp_path / "zoo", {"net": (HWC, PLAIN, "")})
    write(tmp_path / "hidden/PIL.py", "raise ImportError")
    run = build(zoo, tmp_path / "out", env={"PYTHONPATH": str(tmp_path / "hidden")}, expect=None)
    assert run.code != 0 and 'pip install ".[images]"' in run.said
