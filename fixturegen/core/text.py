"""Turns the bytes of any text file of the user's into text."""

import io
import re
from itertools import filterfalse

# What editors, spreadsheets and shells save in. Among more, a short file gets a far-fetched one.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (*range(1250, 1259), 850, 874, 932, 949)),
    *("mac-roman", "gb18030", "big5", "euc-jp"),
)


def decode_text(data: bytes) -> str:
    """Without a byte order mark. A UnicodeError's message follows the file's name."""
    return decoded(data)[0]


def decoded(data: bytes) -> tuple[str, str]:
    """The same text, and its encoding."""
    if data.isascii() and b"\0" not in data:  # nothing to decode, so spare the import
        return data.decode(), "utf-8"
    import chardet

    # It weighs only the start of its sample, which in a table may be all numbers.
    lines = io.BytesIO(data)
    head = lines.readlines(-1 if b"\0" in data else 100)  # UTF-16 cannot be cut at these lines
    sample = b"".join([*head, *filterfalse(bytes.isascii, lines)])
    found = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)["encoding"]
    try:
        return data.decode(str(found)).lstrip("\ufeff"), str(found)
    except (UnicodeError, LookupError) as error:
        raise UnicodeError("is not text, or is damaged") from error


def unfenced(text: str, blank: str = "\n") -> str:
    """Without the ``` lines around what was pasted from a chat. Lines keep their numbers."""
    found = re.fullmatch(r"```\w*\r?\n(.*\n)```\s*", text, re.S)
    return blank + found[1] if found else text
