"""Keys and values as a config spells them, for the rules that we suggest."""

import json
import re


def toml_key(name: str) -> str:
    return name if re.fullmatch("[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: object) -> str:
    """JSON's strings are TOML's, apart from a few characters."""
    if not isinstance(value, str):
        return str(value).lower()
    text = json.dumps(value, ensure_ascii=False).encode("utf-8", "replace").decode()
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
