"""Pictures to labels with their scores."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fixturegen.config.rules import InputRule, ModelRule, toml_key
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.lazy import lazy
from fixturegen.core.sample import Answer, Diagnosis, Item, Oracle, Picture, Service
from fixturegen.core.signature import Port
from fixturegen.core.structs import replace
from fixturegen.data import picture as by_rule
from fixturegen.data import pretrained
from fixturegen.data.batches import place_of, require_within
from fixturegen.data.files import import_extra, read_bytes
from fixturegen.data.labels import read_labels
from fixturegen.data.locate import case_names
from fixturegen.model.graph import Graph, load_graph
from fixturegen.model.network import OnnxNetwork, cannot_run, load_network
from fixturegen.tasks import picture_samples as samples
from fixturegen.tasks.base import Batch, Pipeline, Probe, Rival, answer_of, rule_to_fill
from fixturegen.tasks.classify import activation_of
from fixturegen.tasks.picture_samples import Size
from fixturegen.tasks.scores import LabelTask, activated, label_rivals
from fixturegen.tensors.arrays import Array
from fixturegen.zoo.pretrained import ModelFolder

if TYPE_CHECKING:
    from PIL import Image, ImageOps
else:
    Image, ImageOps = lazy("PIL.Image"), lazy("PIL.ImageOps")

_HEAD = "ForImageClassification"
_PLAIN, _WITNESSES, _OWN_PICTURES = 4, 3, 500
_ALSO_ON = {"resize": ["picture_scan"], "orientation": ["picture_large", "picture_webp"]}
"""Classifiers learn to overlook these mistakes, so they need more pictures."""
_NOISE_SCORES, _NOISE_MARGIN = 12, 8
"""So many scores estimate a picture's noise, and a healthy server stays within so many of that."""
_NOISE_TILE = 100_003
_FILTERS = {"nearest": 0, "bilinear": 2, "bicubic": 3}  # as Pillow numbers them
_NORMS: dict[str, tuple[Any, Any]] = {
    "leaves pixels at 0 to 1": (0.0, 1.0),
    "leaves pixels at 0 to 255": (0.0, 1 / 255),
    "scales pixels to -1 to 1": (0.5, 0.5),
    "normalises with ImageNet's mean and std": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
}


class _ByProcessor:
    """Prepares pictures as the model's folder says."""

    over_white = False

    def __init__(self, folder: ModelFolder) -> None:
        self._process = pretrained.image_processor(folder.paths)
        self._own = self._process.inner
        self._mode = "L" if folder.config.get("num_channels") == 1 else "RGB"
        self.source = f"The model's {os.path.basename(self._process.path)}"
        self.resample, self.pads = self._own.resample, bool(getattr(self._own, "do_pad", False))

    def __call__(self, picture: "Image.Image", as_it_is: bool = False) -> Array:
        """With the channels last."""
        options = {"do_resize": False, "do_center_crop": False} if as_it_is else {}
        pixels = self._process([picture.convert(self._mode)], **options)["pixel_values"]
        return np.asarray(pixels[0].transpose(1, 2, 0))

    def resized(self, size: Size) -> Size:
        """Before the crop."""
        wanted, share = self._own.size, getattr(self._own, "crop_pct", None) or 1
        short = wanted.get("shortest_edge")
        if not short or (share < 1 and short >= 384):  # from where ConvNeXt squashes
            return wanted.get("width") or short or size[0], wanted.get("height") or short or size[1]
        short = int(short / share)
        return size[0] * short // min(size), size[1] * short // min(size)


class _ByRule:
    """Prepares pictures as an input's rule says."""

    over_white, source, resample, pads = True, "Your rule", _FILTERS["bilinear"], False

    def __init__(self, rule: InputRule, port: Port) -> None:
        self._rule, self._port, self._layout = rule, port, by_rule.layout_of(port, rule)

    def __call__(self, picture: "Image.Image", as_it_is: bool = False) -> Array:
        size = [picture.height, picture.width]
        rule = replace(self._rule, resize=size, crop=size) if as_it_is else self._rule
        return by_rule.pixels_of(picture, rule, self._port)

    def resized(self, size: Size) -> Size:
        return by_rule.sizes_of(size[::-1], self._rule, self._layout)[0][::-1]


Edit = Callable[["Image.Image"], "Image.Image"]


@dataclass(frozen=True)
class _Steps:
    """How a server departs from the model's own steps."""

    upright: bool = True
    other_background: bool = False
    before: Edit = lambda picture: picture
    as_it_is: bool = False
    """Whether `before` stands in for the resize and the crop."""
    after: Callable[[Array], Array] = lambda values: values
    half: bool = False


class _Classifier(Pipeline):
    def __init__(self, folder: ModelFolder, rule: ModelRule, service: Service) -> None:
        import_extra("PIL.Image", "images", "Testing a service that takes pictures")
        self._service, self._network = service, load_network(folder, _HEAD)
        graph = self._network.graph if isinstance(self._network, OnnxNetwork) else None
        self._port = port = graph.signature.inputs[0] if graph else None
        self._last = _last_operator(graph) if graph else ""
        own = rule.inputs.get(port.name, InputRule()) if port else InputRule()
        if port and not (_says_steps(own) or own.layout):  # as transformers lays them out
            last = port.shape and port.shape[-1] == 3 and port.shape[-3] != 3
            own = replace(own, layout="nhwc" if last else "nchw")
        self._layout = by_rule.layout_of(port, own) if port else None
        self._prepare = _ByRule(own, port) if port and _says_steps(own) else _ByProcessor(folder)
        self._noise: dict[Item, float] = {}
        self._plain: list[str] = []
        self._decoded = lru_cache(_WITNESSES)(by_rule.decoded)

    def __call__(self, item: Item, /) -> Answer:
        return self._answer(_Steps(), item)

    def _answer(self, steps: _Steps, item: Item, /) -> Answer:
        assert isinstance(item, Picture)
        if item not in self._noise:
            self._noise[item] = self._noise_of(item)
        return replace(answer_of(self._logits(steps, item)), detail={"noise": self._noise[item]})

    def _read(self, item: Picture, steps: _Steps) -> "Image.Image":
        white = self._prepare.over_white != steps.other_background
        picture = self._decoded(item.name, item.data, "RGB", white, steps.upright)
        width, height = self._prepare.resized(picture.size)
        require_within(item.name, width * height, by_rule.MAX_PIXELS, "pixels")
        return picture

    def _logits(self, steps: _Steps, item: Picture) -> Array:
        values = self._prepare(steps.before(self._read(item, steps)), steps.as_it_is)
        values = steps.after(values).astype(values.dtype)
        if self._port and self._layout:
            feed = {self._port.name: self._layout.arranged(values)}
            rows = int(np.prod(self._layout.batch))
        else:
            feed, rows = {"pixel_values": np.moveaxis(values, -1, 0)[None]}, 1
        scores = self._network(feed, steps.half).reshape(rows, -1)[0].astype(float)
        if len(scores) != len(labels := self._service.labels):
            problem = f"it gives {len(scores):,} scores, and has {len(labels):,} labels"
            raise cannot_run(self._network.folder, problem)
        if self._last == "Sigmoid":
            return np.asarray(np.log(scores.clip(1e-30) / (1 - scores).clip(1e-7)))
        return np.asarray(np.log(scores.clip(1e-30)) if self._last == "Softmax" else scores)

    def _noise_of(self, item: Picture) -> float:
        """How far another decoder, and another library's rounding, may move its logits."""
        right, chance = self._logits(_Steps(), item), np.random.RandomState(0)

        def decode(bias: int, picture: "Image.Image") -> "Image.Image":
            errors = chance.randint(-1, 2, _NOISE_TILE) + bias * chance.randint(0, 2, _NOISE_TILE)
            pixels = np.asarray(picture) + np.resize(
                errors.astype(np.int16), (*picture.size[::-1], 3)
            )
            noisy = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            return _blocky_colour(noisy) if bias < 0 and _is_subsampled(item) else noisy

        draws = range(max(2, _NOISE_SCORES // right.size))
        others = [self._logits(_Steps(before=partial(decode, (-1) ** n)), item) for n in draws]
        shifts = np.array(others) - right
        if self._last == "Softmax" and right.size > 2:
            shifts -= shifts.mean(1, keepdims=True)
        return float(f"{_NOISE_MARGIN * np.sqrt(np.mean(shifts**2)):.2g}")

    def healthy(self) -> Sequence[Oracle[Item, Answer]]:
        return [partial(self._answer, _Steps(half=True))]

    def probes(self, data: Sequence[str]) -> Sequence[Probe]:
        def clearness(probe: Probe) -> float:
            """A score near 0 or 1 hides a mistake, above all once it is rounded."""
            assert isinstance(probe.item, Picture)
            scores = activated(self._service, self._logits(_Steps(), probe.item))
            return float(np.max(scores * (1 - scores)))

        plain = sorted(samples.plain(), key=clearness, reverse=True)[:_PLAIN]
        self._plain = [probe.name for probe in plain]
        first = Probe("picture_rings", samples.example(), "a small PNG")
        various = samples.various(self._prepare.resized((256, 256)))
        return [first, *plain, *samples.small(), *various, *_own_pictures(data)]

    def batches(self, probes: Mapping[str, Probe]) -> Sequence[Batch]:
        small = [name for name in probes if name.startswith("picture_small")]
        unlike = [small[1], "picture_tall", "picture_grey_png", small[1], small[0]]
        return [
            Batch("pictures_small", small, "four small pictures", grows=True),
            Batch("pictures_unlike", unlike, "pictures of several kinds, and one twice"),
        ]

    def rivals(self) -> Sequence[Rival]:
        def on(rival: Rival) -> Rival:
            """Each costs a run of the network for each picture."""
            names = [*self._plain[:_WITNESSES], *_ALSO_ON.get(rival.diagnosis or "", ())]
            return replace(rival, on=lambda probe: probe.name in names)

        def rival(name: str, cause: Diagnosis | None, says: str, steps: _Steps) -> Rival:
            return Rival(name, cause, says, partial(self._answer, steps))

        mistakes: dict[Diagnosis, Iterator[tuple[str, _Steps]]] = {
            "channels": self._of_channels(),
            "scaling": self._of_scaling(),
            "resize": self._of_size(),
            "orientation": self._of_orientation(),
        }
        asks = f"{self._prepare.source} does not ask for that"
        found = [
            rival(f"{cause}_{number}", cause, f"The server {does}. {asks}", steps)
            for cause, own in mistakes.items()
            for number, (does, steps) in enumerate(own)
        ]
        found = list(map(on, (*found, *label_rivals(self._service, self))))
        unturned = "The server ignores the orientation in a picture's EXIF data"
        found.append(rival("exif_ignored", "orientation", unturned, _Steps(upright=False)))
        shows = "drops transparency" if self._prepare.over_white else "lays pictures over white"
        found.append(
            rival("background", None, f"the server {shows}", _Steps(other_background=True))
        )
        if not self._prepare.pads:
            # The crop of a picture that stands on its head has its odd pixel on the other side.
            steps = _Steps(before=lambda p: p.rotate(180), after=lambda v: v[::-1, ::-1])
            found.append(rival("crop_rounded", None, "the server's crop lies a pixel aside", steps))
        return found

    def _scale(self) -> tuple[Array, Array]:
        """The step and the offset, for each channel, with which a pixel becomes an input."""
        size = self._prepare.resized((256, 256))
        black, white = (
            self._prepare(Image.new("RGB", size, shade))[0, 0].astype(float)
            for shade in ("black", "white")
        )
        return (white - black) / 255, black

    def _of_channels(self) -> Iterator[tuple[str, _Steps]]:
        if len(self._scale()[0]) < 3:
            return
        swapped = _Steps(before=lambda p: Image.merge("RGB", p.split()[::-1]))
        yield "swaps red and blue, as between RGB and BGR", swapped
        yield "swaps red and blue after it normalises", _Steps(after=lambda v: v[..., ::-1])
        yield "turns pictures grey", _Steps(before=lambda p: p.convert("L").convert("RGB"))
        if not (self._layout and self._layout.channels_last):
            reshaped = _Steps(after=lambda v: np.moveaxis(v.reshape(-1, *v.shape[:2]), 0, -1))
            yield "reshapes the pixels, where it should move the channels to the front", reshaped

    def _of_scaling(self) -> Iterator[tuple[str, _Steps]]:
        step, offset = self._scale()
        if self._port and not self._port.element.inexact:
            return
        scales = {
            "does not divide pixels by 255": (step * 255, offset),
            "divides pixels by 255 twice": (step / 255, offset),
        }
        for does, (mean, std) in _NORMS.items():
            if np.size(mean) in (1, len(step)):
                scales[does] = 1 / np.multiply(255, std), -np.divide(mean, std)
        for does, (own, shift) in scales.items():
            if not (np.allclose(own, step, 1e-2, 0) and np.allclose(shift, offset, 0, 1e-2)):
                yield does, _Steps(after=partial(_rescaled, own / step, offset, shift))

    def _of_size(self) -> Iterator[tuple[str, _Steps]]:
        resized, usual = self._prepare.resized, self._prepare.resample
        height, width = self._prepare(Image.new("RGB", (480, 320))).shape[:2]
        final = width, height

        def resize(resample: int, size: Size | None, picture: "Image.Image") -> "Image.Image":
            return picture.resize(size or resized(picture.size), resample)

        def aliased(picture: "Image.Image") -> "Image.Image":
            whole, how = (0, 0, *picture.size), Image.Resampling.BILINEAR
            return picture.transform(resized(picture.size), Image.Transform.EXTENT, whole, how)

        def cropped(share: float, picture: "Image.Image") -> "Image.Image":
            fitted = ImageOps.cover(picture, (int(width / share), int(height / share)), usual)
            left, top = (fitted.width - width) // 2, (fitted.height - height) // 2
            return fitted.crop((left, top, left + width, top + height))

        if resized((480, 320)) == resized((960, 640)):  # or else the model takes any size
            for name, resample in _FILTERS.items():
                steps = _Steps(before=partial(resize, resample, None))
                yield f"resizes with the {name} filter", steps
            yield "resizes without antialiasing, as OpenCV does", _Steps(before=aliased)
            for resample in (_FILTERS["bilinear"], _FILTERS["bicubic"]):
                squash, does = (
                    partial(resize, resample, final),
                    f"squashes pictures to {width}x{height}",
                )
                if resized((480, 320)) != final:
                    yield f"{does}, and crops nothing", _Steps(before=squash, as_it_is=True)
                    yield f"{does} before the model's own steps", _Steps(before=squash)
            for share in (1, 0.875):
                does = f"resizes the short side to {int(min(final) / share)}, and crops the middle"
                yield does, _Steps(before=partial(cropped, share), as_it_is=True)
            padded = _Steps(before=lambda p: ImageOps.pad(p, final, usual), as_it_is=True)
            yield "pads pictures with black to keep their shape", padded

    def _of_orientation(self) -> Iterator[tuple[str, _Steps]]:
        turns = {
            "mirrors pictures": Image.Transpose.FLIP_LEFT_RIGHT,
            "flips pictures upside down": Image.Transpose.FLIP_TOP_BOTTOM,
            "swaps height and width": Image.Transpose.TRANSPOSE,
        }
        for does, turn in turns.items():
            yield does, _Steps(before=partial(Image.Image.transpose, method=turn))


def _rescaled(factor: Array, offset: Array, shift: Array, values: Array) -> Array:
    return np.asarray((values - offset) * factor + shift)


def _is_subsampled(item: Picture) -> bool:
    """Whether it stores colour at a lower resolution, which each decoder fills in its own way."""
    with by_rule.opened(item.data) as picture:
        layers = getattr(picture, "layer", ())
        return picture.format == "WEBP" or len({layer[1:3] for layer in layers}) > 1


def _blocky_colour(picture: "Image.Image") -> "Image.Image":
    light, *colour = picture.convert("YCbCr").split()
    whole = 0, 0, picture.width / 2, picture.height / 2
    blocks = (own.reduce(2).resize(picture.size, Image.Resampling.NEAREST, whole) for own in colour)
    return Image.merge("YCbCr", [light, *blocks]).convert("RGB")


def _own_pictures(paths: Sequence[str]) -> Iterator[Probe]:
    if len(paths) > _OWN_PICTURES:
        problem = f"`data` names {len(paths):,} pictures, and a service is sent {_OWN_PICTURES}"
        raise Fault("too-large", f"{problem} at most", "Keep a sample of them")
    for path, name in case_names(paths).items():
        by_rule.decoded(path, data := read_bytes(path), "RGB")
        with by_rule.opened(data) as picture:
            kind = str(picture.format).lower().replace("mpo", "jpeg")  # as phones save them
        item = Picture(name + os.path.splitext(path)[1], f"image/{kind}", data)
        is_rare = kind not in ("jpeg", "png") or len(data) > 2**19
        holds, origin = "a picture of your own", place_of(path, "")
        yield Probe(f"own_{name}", item, holds, may_refuse=is_rare, provenance=origin)


def _picture_port(graph: Graph) -> Port | None:
    ports = graph.signature.inputs
    fits = len(ports) == 1 and (ports[0].shape is None or len(ports[0].shape) > 2)
    return ports[0] if fits else None


def pictures_rule(model_id: str, folder: ModelFolder) -> str | None:
    """The rule to fill in, if the model is a graph that may take pictures."""
    if not (folder.is_onnx and (port := _picture_port(load_graph(folder.weights)))):
        return None
    steps = 'preset = "imagenet"  # or resize, crop, scale, mean, std and channels'
    keys = 'task = "classify"', 'labels = "labels.txt"', f"inputs.{toml_key(port.name)}.{steps}"
    return rule_to_fill(model_id, *keys)


def _says_steps(rule: InputRule) -> bool:
    keys = "preset", "resize", "crop", "scale", "mean", "std", "channels"
    return any(getattr(rule, key) is not None for key in keys)


def _last_operator(graph: Graph) -> str:
    """Of those that do more than pass the first output's values on."""
    makers = {name: node for node in graph.model.graph.node for name in node.output}
    node = makers.get(graph.signature.outputs[0].name)
    while node and node.op_type in ("Identity", "Cast", "Reshape", "Squeeze", "Flatten"):
        node = makers.get(node.input[0])
    return str(node.op_type) if node else ""


class ClassifyPictures(LabelTask):
    """Each answer has its picture's own noise, which widens every bound."""

    name, takes, noun, data_file = "classify", "picture", "picture", "photo.jpg"
    plain_share: ClassVar = 1.0
    telling_scores: ClassVar = 3

    def describe(self, model_id: str, folder: ModelFolder, rule: ModelRule) -> Service | None:
        is_stated = folder.head.startswith(_HEAD)
        if not (is_stated or (rule.task and folder.is_onnx)):
            return None
        graph = load_graph(folder.weights) if folder.is_onnx else None
        if not (port := graph and _picture_port(graph)) and graph:
            return None
        ruled = port and _says_steps(rule.inputs.get(port.name, InputRule()))
        if not (ruled or pretrained.stated_steps(folder.paths, "image_processor")):
            problem = f"nothing says how a picture is prepared for {folder.weights}"
            remedy = "Copy preprocessor_config.json from the model's source"
            raise Unsupported("needs-rule", problem, pictures_rule(model_id, folder) or remedy)
        labels = _labels(model_id, folder, rule, graph)
        last = graph and {"Softmax": "softmax", "Sigmoid": "sigmoid"}.get(_last_operator(graph))
        own: Any = last or activation_of(folder, rule, len(labels))
        return Service("classify", "picture", labels, activation=own)

    def example(self, service: Service) -> Item:
        return samples.example()

    def pipeline(self, folder: ModelFolder, rule: ModelRule, service: Service) -> _Classifier:
        return _Classifier(folder, rule, service)

    def gap(self, service: Service, want: Answer, got: Answer, bound: float) -> float:
        return super().gap(service, want, got, bound + want.detail.get("noise", 0))

    def shown(self, item: Item) -> str:
        assert isinstance(item, Picture)
        return item.name


def _labels(
    model_id: str, folder: ModelFolder, rule: ModelRule, graph: Graph | None
) -> tuple[str, ...]:
    """Without names, a reply can still give the classes' numbers."""
    if not rule.labels and folder.config.get("id2label"):
        return folder.labels
    named = read_labels(rule.labels) if rule.labels else {}
    shape = graph and graph.signature.outputs[0].shape
    axes = [size for size in (shape or ())[1:] or shape or () if isinstance(size, int)]
    count = max(axes, default=0) or max(named, default=-1) + 1
    if not (count := count or (0 if graph else len(folder.labels))):
        problem = f"{folder.weights} does not say how many classes it has"
        raise Unsupported("needs-rule", problem, rule_to_fill(model_id, 'labels = "labels.txt"'))
    if named and sorted(named) != list(range(count)):
        problem = f"{rule.labels} has {len(named):,} labels, and the model {count:,} classes"
        raise Fault("invalid-labels", problem, "Give one for each class, a background class too")
    return tuple(named.get(index, f"LABEL_{index}") for index in range(count))


TASK = ClassifyPictures()
