"""Reads the file of `--requests`: one JSON body a line."""

import io
import os
from pathlib import Path

from msgspec import Struct

from fixturegen.core.errors import Fault, UsageError, unreadable
from fixturegen.core.files import require_content
from fixturegen.core.text import decode_text, unfenced
from fixturegen.protocols.json.documents import parse

MOST_BYTES = 256 * 2**20
MOST_LINES = 10_000
_ONE_A_LINE = "Write each body on a line of its own, as `jq -c . FILE` does"


class RequestBody(Struct, frozen=True):
    data: bytes
    origin: str
    """Its file and line."""


def read_bodies(path: str) -> dict[str, RequestBody]:
    """By case name. The names count bodies, so that empty lines change nothing."""
    try:
        lines = _lines(path)
    except Fault as fault:
        raise UsageError(*fault.args) from fault
    if not 0 < len(lines) <= MOST_LINES:
        problem = f"{path} has {len(lines):,} bodies, and a recording takes 1 to {MOST_LINES:,}"
        raise UsageError("invalid-requests", problem, "Give a sample of real requests, one a line")
    for number, line in lines:
        try:
            parse(line)
        except ValueError as error:
            # Python's own position is always on line 1.
            cause = str(error).replace("line 1 column", "column").partition(" (char")[0]
            problem = f"{path}, line {number}: {cause}"
            raise UsageError("invalid-requests", problem, _ONE_A_LINE) from error
    return {
        f"request_{index}": RequestBody(line.encode(), f"{path}, line {number}")
        for index, (number, line) in enumerate(lines)
    }


def _lines(path: str) -> list[tuple[int, str]]:
    try:
        if os.path.getsize(path) > MOST_BYTES:
            raise Fault("too-large", f"{path} is over {MOST_BYTES >> 20} MiB", "Use fewer bodies")
        text = io.StringIO(unfenced(decode_text(Path(path).read_bytes())), newline=None)
    except OSError as error:
        raise unreadable(path, error) from error
    except UnicodeError as error:
        remedy = "Save it with the encoding UTF-8"
        raise Fault("invalid-requests", f"{path} {error}", remedy) from error
    lines = [(number, line.strip()) for number, line in enumerate(text, 1) if line.strip()]
    if lines:
        require_content(path, lines[0][1].encode())
    return lines
