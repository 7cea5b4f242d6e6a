"""Where `test` keeps what the user named no place for: downloads, and built trees."""

import os
import re
from importlib import import_module
from importlib.util import find_spec

import xxhash

from fixturegen.core.errors import UsageError, missing_extra
from fixturegen.report.console import Console
from fixturegen.zoo.pretrained import files_that_count

_HUB = "hf://"
_NAME = r"\w[\w.-]*"


def _cache() -> str:
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fixturegen"
    )


def cached_tree(zoo: str) -> str:
    path = os.path.abspath(zoo)
    mark = xxhash.xxh3_64_hexdigest(os.fsencode(path))[:8]
    return os.path.join(_cache(), "trees", f"{os.path.basename(path)}-{mark}")


def local_folder(model: str, console: Console) -> str:
    """The same, unless it is `hf://ORG/NAME[@REV]`, which alone downloads."""
    if not model.startswith(_HUB):
        return model
    if not (
        named := re.fullmatch(
            rf"{_HUB}(({_NAME}/)?({_NAME}))(?:@({_NAME}(?:/{_NAME})*))?", model, re.A
        )
    ):
        raise UsageError("missing-zoo", f"{model} names no model", "Write hf://ORG/NAME[@REVISION]")
    if not find_spec("huggingface_hub"):
        raise missing_extra("transformers", "A download")
    repository, _, name, revision = named.groups()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    hub = import_module("huggingface_hub")
    folder = os.path.join(
        _cache(), "hub", repository, (revision or "main").replace("/", "--"), name
    )
    console.note(f"fetching {model}")
    if console.verbosity < 0:
        hub.utils.disable_progress_bars()
    try:
        files = files_that_count(hub.list_repo_files(repository, revision=revision))
        if files:
            hub.snapshot_download(
                repository, revision=revision, local_dir=folder, allow_patterns=list(files)
            )
    except Exception as error:  # its errors share no base
        problem = f"cannot fetch {model}: {' '.join(str(error).split()):.250}"
        raise UsageError(
            "missing-zoo", problem, "Check its name, and HF_TOKEN if it is gated"
        ) from error
    if not files:
        problem = f"{model} has no config.json with model.onnx or model.safetensors"
        raise UsageError("empty-zoo", problem, "Convert its weights, and give that folder")
    return folder
