"""All that the first release understands. It never changes.

A manifest that says more gets a later version, which that release refuses with "upgrade".
"""

from typing import Any, Literal

import msgspec


class _Closed(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Exchange(msgspec.Struct):
    format: Literal["ort", "v2"]


_ToleranceKey = Literal["rtol", "atol", "compare", "any_row_order"]
_Any = msgspec.Raw


class _Case(_Closed):
    inputs: dict[str, Literal["recorded", "synthetic", "configured"]]
    outputs: dict[str, Literal["recorded", "computed"]]
    tolerance: dict[str, dict[_ToleranceKey, Any]]
    verification: Literal["onnxruntime", "reference", "unavailable", "skipped"]
    exchanges: list[_Exchange]
    settings: dict[Literal["rules", "flags"], str]
    files: _Any
    sources: _Any
    warnings: _Any
    top_classes: _Any


class _Manifest(_Closed):
    cases: dict[str, _Case]
    model: _Any
    served_as: dict[Literal["name", "version"], str]
    signature: dict[Literal["inputs", "outputs", "overridable"], _Any]
    sources: _Any
    copies: _Any
    format_version: _Any
    checksum: _Any


_DECODER = msgspec.json.Decoder(_Manifest)


def fits(manifest: bytes) -> bool:
    try:
        _DECODER.decode(manifest)
    except msgspec.ValidationError:
        return False
    return True
