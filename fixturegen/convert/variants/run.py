"""The variant from end to end. Only a child process converts or runs the model."""

from contextlib import closing
from pathlib import Path
from typing import Any

from fixturegen.convert.folder import make_folder
from fixturegen.convert.variants.changes import Changes
from fixturegen.convert.worker import Worker, find_one
from fixturegen.core.errors import UsageError
from fixturegen.core.outcome import Outcome, Report
from fixturegen.zoo.found import is_ort_file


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
        if is_ort_file(found.file):
            problem = f"{found.path} is in ONNX Runtime's own format, which cannot be edited"
            raise UsageError("invalid-variant", problem, "Give the .onnx file that it came from")
        arguments = found, rules, changes, folder, dest, max_drift
        return worker.call(f"the conversion of {found.path}", _convert, *arguments)

    with closing(Worker(f"{__package__}.make", timeout)) as worker:
        return make_folder(dest, fill)


def _convert(*arguments: Any) -> Outcome:
    from fixturegen.convert.variants.make import convert  # only the child loads onnx

    return convert(*arguments)
