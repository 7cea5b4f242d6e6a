"""Reads a config.pbtxt. This imports protobuf, so only a zoo that holds one imports it."""

import io
import re
from difflib import get_close_matches
from typing import Any

from google.protobuf import text_format

from fixturegen.core import limits, sniff
from fixturegen.core.errors import Fault
from fixturegen.tensors.messages import message_class
from fixturegen.zoo.triton_model import CONFIG_FILE, Control, KeptState, Listed, TritonModel

_TEXT_OR_COMMENT = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*"""
# The colon before a list is optional, but protobuf for Python needs it to skip an unknown field.
_BEFORE_A_LIST = re.compile(rf"({_TEXT_OR_COMMENT})|(?<=\w)(?=(?:\s|#.*\n)*+\[)")
_TOKEN = re.compile(rf"{_TEXT_OR_COMMENT}|[][{{}}<>]|\b(?P<key>\w++)(?=\s*+[:{{<])")
_FLAG_TYPES = {"int32": "int32", "fp32": "float32", "bool": "bool"}


def invalid(path: str, problem: str, remedy: str = "") -> Fault:
    remedy = remedy or "Mend it: Triton would not load this model either"
    return Fault("invalid-triton-config", f"{path} {problem}", remedy)


def parse_config(path: str, data: bytes | None) -> Any:
    """The ModelConfig message. An empty or a missing file gives an empty one."""
    config = message_class("inference.ModelConfig")()
    if data:
        sniff.require_content(path, data)
        if len(data) > limits.CONFIG_BYTES:
            raise invalid(path, "is over 1 MiB", "Shorten it")
        try:
            # Triton takes any bytes in a comment, so those of another encoding must not matter.
            text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
            text = _BEFORE_A_LIST.sub(lambda found: found[1] or ":", text)
            text_format.Parse(text, config, allow_unknown_field=True)
        except (text_format.ParseError, RecursionError) as error:
            cause = "it is UTF-16, not UTF-8" if b"\0" in data[:4] else str(error)[:300]
            raise invalid(path, f"cannot be read: {cause}") from error
        _require_spelt_rightly(path, text, list(config.DESCRIPTOR.fields_by_name))
    return config


def _require_spelt_rightly(path: str, text: str, known: list[str]) -> None:
    """Keys that we do not read are passed over, so a slip in one that we do would be too."""
    depth = 0
    for found in _TOKEN.finditer(text):
        depth += (found[0] in "{[<") - (found[0] in "}]>")
        if not depth and (key := found["key"]) and key not in known:
            for meant in get_close_matches(key.lower(), known, 1, 0.85):
                raise invalid(path, f'has the unknown key "{key}"', f'Did you mean "{meant}"?')


def described(config: Any, path: str, folder: str, version: int, file: str) -> TritonModel:
    """The model in this folder of a repository, apart from an ensemble's members."""
    sequences = config.sequence_batching
    try:
        if config.max_batch_size < 0:
            raise ValueError("has a negative max_batch_size")
        return TritonModel(
            folder,
            version,
            f"{folder}/{CONFIG_FILE}",
            file,
            config.max_batch_size,
            tuple(_listed(entry, entry.optional) for entry in config.input),
            tuple(map(_listed, config.output)),
            config.HasField("sequence_batching"),
            tuple(_state(state, folder) for state in sequences.state),
            tuple(
                _control(port.name, one) for port in sequences.control_input for one in port.control
            ),
        )
    except ValueError as error:
        raise invalid(path, str(error)) from error


def _enum_name(message: Any, field: str) -> str:
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    if (number := getattr(message, field)) not in values:
        raise ValueError(f"has the unknown {field} {number}")
    return str(values[number].name)


def _type(message: Any, name: str) -> str:
    if not message.data_type:
        raise ValueError(f'gives "{name}" no data_type')
    short = _enum_name(message, "data_type").removeprefix("TYPE_").lower()
    return short.replace("fp", "float").replace("bf", "bfloat")


def _listed(entry: Any, optional: bool = False) -> Listed:
    dims = tuple(entry.dims)
    reshape = tuple(entry.reshape.shape) if entry.HasField("reshape") else None
    if any(size < 1 and size != -1 for size in (*dims, *(reshape or ()))):
        raise ValueError(f'gives "{entry.name}" a size that is neither -1 nor above 0')
    if reshape is not None and _runs(dims) != _runs(reshape):
        raise ValueError(
            f'reshapes "{entry.name}" from {list(dims)} to {list(reshape)}, which differ in size'
        )
    return Listed(entry.name, _type(entry, entry.name), dims, reshape, optional)


def _runs(dims: tuple[int, ...]) -> list[int]:
    """How many elements lie between the axes that vary. A reshape must keep that."""
    counts = [1]
    for size in dims:
        counts[-1:] = [counts[-1], 1] if size == -1 else [counts[-1] * size]
    return counts


def _state(state: Any, folder: str) -> KeptState:
    element, dims = _type(state, state.input_name), tuple(state.dims)
    ends = Listed(state.input_name, element, dims), Listed(state.output_name, element, dims)
    if not state.initial_state:
        return KeptState(*ends, None)
    first = state.initial_state[0]
    sizes = tuple(first.dims)
    if len(sizes) != len(dims) or any(
        size < 0 or dim not in (-1, size) for size, dim in zip(sizes, dims, strict=True)
    ):
        raise ValueError(
            f'gives the state "{state.input_name}" the dims {list(dims)}, '
            f"but its initial_state {list(sizes)}"
        )
    return KeptState(*ends, sizes, first.data_file and f"{folder}/initial_state/{first.data_file}")


def _control(name: str, control: Any) -> Control:
    kind: Any = _enum_name(control, "kind").removeprefix("CONTROL_SEQUENCE_")
    if kind == "CORRID":
        return Control(Listed(name, _type(control, name), (1,)), kind, ())
    for prefix, element in _FLAG_TYPES.items():
        if len(values := getattr(control, f"{prefix}_false_true")) == 2:
            return Control(Listed(name, element, (1,)), kind, tuple(values))
    raise ValueError(f'gives the control input "{name}" no pair of values for false and true')
