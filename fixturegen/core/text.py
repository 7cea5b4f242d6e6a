"""Turns the bytes of any text file of the user's into text."""

import re

# What editors, spreadsheets and shells save in. Among more, a short file gets a far-fetched one.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (*range(1250, 1259), 850, 874, 932, 949)),
    *("mac-roman", "gb18030", "big5", "euc-jp"),
)


def decode_text(data: bytes) -> str:
    """Without a byte order mark, and with its line ends as they are.

    Raises a UnicodeError, whose message follows the file's name, if the bytes are no text.
    """
    if data.isascii() and b"\0" not in data:  # nothing to decode, so spare the import
        return data.decode()
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise UnicodeError("is not text, or is damaged")
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeError as error:
        raise UnicodeError(f"is damaged: {error}") from error


def unfenced(text: str, blank: str = "\n") -> str:
    """Without the ``` lines around what was pasted from a chat. Lines keep their numbers."""
    found = re.fullmatch(r"```\w*\r?\n(.*\n)```\s*", text, re.S)
    return blank + found[1] if found else text
