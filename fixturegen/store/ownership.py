"""Tells the files in OUT that fixturegen wrote from those that it must leave alone."""

import re
from contextlib import suppress

import msgspec

from fixturegen.core.limits import MANIFEST_BYTES
from fixturegen.store.heads import head_of
from fixturegen.store.manifest import Manifest


def maker_of_damaged(path: str) -> str | None:
    """Who wrote a manifest.json that does not parse: "build", "record", "other" or unknown."""
    text = head_of(path, MANIFEST_BYTES)
    if text is None:
        return "other"
    if re.search(rb'"(exchanges|served_as)": ', text):
        return "record" if b': "served"' in text else "build"
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        document = msgspec.json.decode(text.decode("utf-8-sig"))
        keys = document if isinstance(document, dict | list) else ()
        if any(key not in Manifest.__struct_fields__ for key in keys):
            return "other"
    return None
