"""Keeps the start of a credential out of a value that is shown cut short."""

import re
from collections.abc import Iterable

from fixturegen.core.mismatch import SHOWN_CHARACTERS
from fixturegen.core.secrets import MASK, TELLING, spelled


def without_cut_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets if '..."' in text else ():
        for length in reversed(range(TELLING, min(len(secret), SHOWN_CHARACTERS + 1))):
            text = re.sub(spelled(secret[:length]) + r'(?=\.\.\.")', MASK, text)
    return text
