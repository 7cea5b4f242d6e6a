"""A Hugging Face folder: which of its files count, and what they say. It loads no library."""

import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from msgspec import Struct

from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.files import checked_head
from fixturegen.core.text import decoded

CONFIG = "config.json"
GRAPHS = ("model.onnx", "onnx/model.onnx")
"""Those in full precision. The others beside them are variants, and no reference."""
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_SETTINGS = re.compile(
    r"(\d+_\w+/)?[^/]*(config\w*|modules|tokens(_map)?|tokenizer|vocab|index)\.json"
    r"|(vocab|merges)\.txt|[^/]*\.(model|jinja|py)|\d+_\w+/(model\.safetensors|pytorch_model\.bin)"
)


def files_that_count(names: Iterable[str]) -> tuple[str, ...]:
    """Of all that a folder holds, with the weights first. Empty if it is no model's folder."""
    present = sorted(names)
    graph = next((name for name in GRAPHS if name in present), None)
    weights = [n for n in present if (n.startswith(graph) if graph else _WEIGHTS.fullmatch(n))]
    if not weights or CONFIG not in present:
        return ()
    return (*weights, *filter(_SETTINGS.fullmatch, present))


class ModelFolder(Struct, frozen=True, dict=True):
    path: str
    files: tuple[str, ...]
    """As `files_that_count` gives them, or a bare ONNX file alone."""
    trusted: bool = False
    """Whether its own code may run."""

    @property
    def weights(self) -> str:
        return os.path.join(self.path, self.files[0])

    @property
    def is_onnx(self) -> bool:
        return not self.files[0].endswith(".safetensors")

    @property
    def paths(self) -> dict[str, str]:
        return {name: os.path.join(self.path, name) for name in self.files}

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.settings(CONFIG)

    @property
    def head(self) -> str:
        """Such as `ForSequenceClassification`. Empty for a bare network."""
        found = re.search(
            "For[A-Z].*|LMHeadModel", str((self.config.get("architectures") or [""])[0])
        )
        return found[0] if found else ""

    @property
    def labels(self) -> tuple[str, ...]:
        named = self.config.get("id2label") or {}
        count = len(named) or self.config.get("num_labels") or 2
        return tuple(str(named.get(str(index), f"LABEL_{index}")) for index in range(count))

    def read(self, name: str) -> Any:
        """A JSON file of the folder, or None if it lacks one."""
        if name not in self.files:
            return None
        checked_head(path := os.path.join(self.path, name))
        try:
            with open(path, "rb") as file:
                return json.loads(decoded(file.read())[0])
        except OSError as error:
            raise unreadable(path, error) from error
        except (ValueError, RecursionError) as error:
            raise self._damaged(name, error) from error

    def settings(self, name: str) -> dict[str, Any]:
        if not isinstance(found := self.read(name) or {}, dict):
            raise self._damaged(name, "it holds no object")
        return found

    def _damaged(self, name: str, cause: object) -> Fault:
        problem = f"{os.path.join(self.path, name)} is not the JSON that it should be: {cause}"
        return Fault("invalid-data", problem, "Copy it again from the model's source")
