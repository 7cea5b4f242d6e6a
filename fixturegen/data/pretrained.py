"""Has transformers prepare texts, pictures and sound as a model's folder says."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fixturegen.core.errors import Fault
from fixturegen.data.files import (
    MODEL_CONFIG,
    PROCESSOR_FILES,
    TOKENIZER,
    TOKENIZER_FILES,
    import_extra,
    read_settings,
    read_text,
)
from fixturegen.tensors.arrays import Array

Folder = Mapping[str, str]
"""The paths of a model's files, by their usual names."""

# A file written by hand names no class. If it has only these keys, the plainest class reads it.
_PLAIN_STEPS = {
    *("do_resize", "size", "resample", "do_center_crop", "crop_size", "do_rescale"),
    *("rescale_factor", "do_normalize", "image_mean", "image_std", "do_convert_rgb"),
    *("sampling_rate", "feature_size", "padding_side", "padding_value", "return_attention_mask"),
}


class Processor:
    """Call it as transformers' own, which is `inner`, for NumPy arrays by input name."""

    def __init__(self, auto_class: str, files: Mapping[str, str], plain: Mapping[str, Any]) -> None:
        self.path = next(iter(files.values()))
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        transformers = import_extra("transformers", "transformers", f"Following {self.path}")
        options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
        # With torchvision installed, the default would give other pixels.
        options |= {"backend": "pil"} if auto_class == "AutoImageProcessor" else {}
        # It gets copies in UTF-8, and so sees no file that a build does not watch.
        with TemporaryDirectory(prefix="fixturegen-copy") as copy, self.blamed("invalid-data"):
            for name, path in files.items():
                if name.endswith(".txt"):
                    Path(copy, name).write_text(read_text(path)[0], "utf-8")
                    continue
                settings = read_settings(path)
                if MODEL_CONFIG not in files and settings.keys() <= _PLAIN_STEPS:
                    settings = {**plain, **settings}
                Path(copy, name).write_text(json.dumps(settings), "utf-8")
            self.inner = getattr(transformers, auto_class).from_pretrained(copy, **options)

    def __call__(self, *samples: Sequence[Any] | Array, **options: Any) -> dict[str, Array]:
        with self.blamed("data-mismatch"):
            return dict(self.inner(*samples, return_tensors="np", **options))

    @contextmanager
    def blamed(self, code: str) -> Iterator[None]:
        try:
            yield
        except Fault:
            raise
        except Exception as error:  # transformers raises errors of every kind
            cause = re.sub(r"\S*fixturegen-copy\w+", "the folder", str(error) or repr(error))
            problem = f"transformers fails on {self.path} or a file beside it: {cause:.250}"
            remedy = "Copy the model's own files there, config.json too, or use `prepare`"
            raise Fault(code, problem, remedy) from error


def _files(folder: Folder, names: Sequence[str]) -> dict[str, str]:
    files = {name: folder[name] for name in names if name in folder}
    # With settings alone, transformers would make a tokenizer that knows no word.
    if not files.keys() & {*PROCESSOR_FILES[:2], TOKENIZER, "vocab.txt", "merges.txt"}:
        problem = f"no {names[0]} lies beside or above the model"
        raise Fault("data-mismatch", problem, "Put it there, or name it in the [[model]] rule")
    return files


def tokenizer(folder: Folder) -> Processor:
    """Its `model_max_length` is within the model's positions, and it has a token to pad with."""
    files = _files(folder, TOKENIZER_FILES)
    loaded, model = Processor("AutoTokenizer", files, {}), read_settings(files.get("config.json"))
    own = loaded.inner
    limits = own.model_max_length, *map(model.get, ("max_position_embeddings", "n_positions"))
    with loaded.blamed("invalid-data"):
        own.model_max_length = int(min(n for n in map(float, filter(None, limits)) if n > 0))
        if own.pad_token is None:
            usual = {"[PAD]", "<pad>", own.eos_token, "<|endoftext|>"} & own.get_vocab().keys()
            own.pad_token_id = min(own.convert_tokens_to_ids(usual), default=0)
    return loaded


def image_processor(folder: Folder) -> Processor:
    plain = {"image_processor_type": "ViTImageProcessor"}
    return Processor("AutoImageProcessor", _files(folder, PROCESSOR_FILES), plain)


def feature_extractor(folder: Folder) -> Processor:
    plain = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "do_normalize": False}
    return Processor("AutoFeatureExtractor", _files(folder, PROCESSOR_FILES), plain)


def stated_steps(files: Mapping[str, str], *parts: str) -> dict[str, Any]:
    """What the folder says of one kind of sample, which needs no transformers to tell."""
    flat, nested = (read_settings(files.get(name)) for name in PROCESSOR_FILES[:2])
    return next((nested[part] for part in parts if isinstance(nested.get(part), dict)), flat)
