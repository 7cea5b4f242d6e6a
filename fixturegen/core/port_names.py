"""What exporters call the inputs that describe another one."""

import re

LENGTHS = re.compile(r"(^|_)(seq)?len(gth)?s?$", re.I)
POSITIONS = re.compile(r"(^|_)pos(ition)?s?(_ids?)?$", re.I)
RATE = re.compile(r"^(sr|fs|rate|sampl(e|ing)_?rate)$", re.I)
TOKEN_MASK = re.compile(r"pad.*mask|(attention|attn|input|src|^)_?masks?(:0)?$", re.I)
"""The masks that a tokenizer can fill. Another may mark words, images or answers."""

_NO_PADDING = re.compile(r"(^|_)(no[nt]?|un)_?pad", re.I)
_PYTORCH_PADDING = re.compile(r"key_?padding_?mask|(^|_)is_?pad", re.I)


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def marks_padding(name: str) -> bool:
    """Whether to fill a mask with 1 at padding, as `pad_mask`, and not at what counts."""
    return "pad" in name.lower() and not _NO_PADDING.search(name)


def surely_marks_padding(name: str) -> bool:
    """Enough to refuse a user's mask by. A plain `padding_mask` may be either way round."""
    return bool(_PYTORCH_PADDING.search(name))
