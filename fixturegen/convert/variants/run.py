"""The variant from end to end. Only a child process converts or runs the model."""

from pathlib import Path
from typing import Any

from fixturegen.cases.samples import find_one
from fixturegen.convert.apart import apart
from fixturegen.convert.folder import make_folder
from fixturegen.convert.variants.changes import Changes
from fixturegen.core.outcome import Outcome, Report


def make_variant(
    source: str,
    dest: str,
    changes: Changes,
    *,
    max_drift: float | None,
    config: str | None,
    allow_library: bool,
    timeout: float,
) -> Report:
    def fill(folder: Path) -> Outcome:
        found, rules = find_one(source, config, allow_library)
        arguments = found, rules, changes, folder, dest, max_drift
        return apart(f"the conversion of {found.path}", _convert, *arguments, seconds=timeout)

    return make_folder(dest, fill)


def _convert(*arguments: Any) -> Outcome:
    from fixturegen.convert.variants.make import convert  # only the child loads onnx

    return convert(*arguments)
