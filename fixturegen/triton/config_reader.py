"""Reads a config.pbtxt."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

from fixturegen.core import files as file_kinds
from fixturegen.core import limits
from fixturegen.core.errors import Fault, nearest
from fixturegen.triton.config import CONFIG_FILE, Control, PortConfig, StateConfig, TritonModel

_TEXT_OR_COMMENT = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*"""
# The colon before a list is optional, but protobuf for Python needs it to skip an unknown field.
_BEFORE_A_LIST = re.compile(rf"({_TEXT_OR_COMMENT})|(?<=\w)(?=(?:\s|#.*\n)*+\[)")
_TOKEN = re.compile(rf"{_TEXT_OR_COMMENT}|[{{}}<>]|\b(?P<key>\w++)(?=\s*+[:{{<])")
_FLAG_TYPES = {"int32": "int32", "fp32": "float32", "bool": "bool"}


def invalid(path: str, problem: str, remedy: str = "") -> Fault:
    remedy = remedy or "Mend it: Triton would not load this model either"
    return Fault("invalid-triton-config", f"{path} {problem}", remedy)


def parse_config(path: str, data: bytes | None) -> tuple[Any, list[str]]:
    """The ModelConfig message, and the keys that may be a later Triton's.

    An empty or a missing file gives an empty message.
    """
    # Late, as a build's parent needs protobuf only for a zoo that holds a config.
    from google.protobuf import text_format

    from fixturegen.tensors.messages import message_class

    config = message_class("inference.ModelConfig")()
    if not data:
        return config, []
    file_kinds.require_content(path, data)
    if len(data) > limits.CONFIG_BYTES:
        raise invalid(path, "is over 1 MiB", "Shorten it")
    if data.startswith(codecs.BOM_UTF8) or b"\0" in data[:4]:
        problem = "is UTF-16 or has a byte order mark, and Triton reads neither"
        raise invalid(path, problem, "Save it as UTF-8 without a BOM")
    try:
        # Triton takes any bytes in a comment, so those of another encoding must not matter.
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace").read()
        text = _BEFORE_A_LIST.sub(lambda found: found[1] or ":", text)
        text_format.Parse(text, config, allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise invalid(path, f"cannot be read: {str(error)[:300]}") from error
    return config, list(_later_keys(path, text, config.DESCRIPTOR))


def _later_keys(path: str, text: str, schema: Any) -> Iterator[str]:
    """The unknown keys. One that is nearly a known one, or belongs elsewhere, is a slip."""
    blocks, keys = [schema], [""]  # the open ones, and the last key in each
    for found in _TOKEN.finditer(text):
        fields = blocks[-1].fields_by_name if blocks[-1] else {}
        if found[0] in "{<":
            blocks.append(fields[keys[-1]].message_type if keys[-1] in fields else None)
            keys.append("")
        elif found[0] in "}>":
            del blocks[-1], keys[-1]
        elif key := found["key"]:
            keys[-1] = key
            if not blocks[-1] or key in fields:
                continue
            problem = f'has the unknown key "{".".join(keys)}"'
            if home := next((at for at in _places(schema) if at[-1] == key), None):
                raise invalid(path, problem, f'Triton has "{".".join(home)}"')
            if meant := nearest(key, fields):
                raise invalid(path, problem, f'Did you mean "{meant}"?')
            yield ".".join(keys)


def _places(block: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for field in block.fields:
        yield *above, field.name
        if field.message_type:
            yield from _places(field.message_type, (*above, field.name))


def _refusals(config: Any) -> Iterator[str]:
    """What Triton refuses whatever the model is."""
    size, sequences = config.max_batch_size, config.sequence_batching
    if size < 0:
        yield "has a negative max_batch_size"
    if config.model_transaction_policy.decoupled:
        yield "is `decoupled`, so Triton refuses every ordinary request, and ONNX gives one reply"
    if config.response_cache.enable and config.HasField("sequence_batching"):
        yield "enables response_cache beside sequence_batching"
    # Where Triton completes a config, it may raise a max_batch_size of 0.
    settled = size or (config.input and config.output)
    preferred = config.dynamic_batching.preferred_batch_size, sequences.oldest.preferred_batch_size
    for rows in (*preferred[0], *preferred[1]):
        if rows < 1 or (settled and rows > size):
            yield f"has a preferred_batch_size of {rows}, but a max_batch_size of {size}"
    names = [port.name for port in config.input]
    yield from (f'lists the input "{name}" twice' for name in names if names.count(name) > 1)
    for port in config.input:
        if port.format and len(port.dims) != 3:
            yield f'gives "{port.name}" a picture\'s `format`, which needs three dims'
    for port in (*config.input, *config.output):
        if not port.dims:
            yield f'gives "{port.name}" no dims. A scalar, or a row of one number, has [ 1 ]'
        if settled and not size and port.HasField("reshape") and not port.reshape.shape:
            yield f'gives "{port.name}" an empty reshape, which needs a max_batch_size above 0'
        if port.is_shape_tensor or port.is_non_linear_format_io:
            yield f'gives "{port.name}" a setting that only TensorRT has'


def served_version(config: Any, path: str, folder: str, version: int, file: str) -> TritonModel:
    """The model in this folder of a repository, apart from an ensemble's members."""
    sequences = config.sequence_batching
    try:
        for problem in _refusals(config):
            raise ValueError(problem)
        return TritonModel(
            folder,
            version,
            f"{folder}/{CONFIG_FILE}",
            file,
            config.max_batch_size,
            tuple(_port_config(entry, entry.optional) for entry in config.input),
            tuple(map(_port_config, config.output)),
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


def _port_config(entry: Any, optional: bool = False) -> PortConfig:
    dims = tuple(entry.dims)
    reshape = tuple(entry.reshape.shape) if entry.HasField("reshape") else None
    if any(size < 1 and size != -1 for size in (*dims, *(reshape or ()))):
        raise ValueError(f'gives "{entry.name}" a size that is neither -1 nor above 0')
    if reshape is not None and _runs(dims) != _runs(reshape):
        raise ValueError(
            f'reshapes "{entry.name}" from {list(dims)} to {list(reshape)}, which differ in size'
        )
    return PortConfig(entry.name, _type(entry, entry.name), dims, reshape, optional)


def _runs(dims: tuple[int, ...]) -> list[int]:
    """How many elements lie between the axes that vary. A reshape must keep that."""
    counts = [1]
    for size in dims:
        counts[-1:] = [counts[-1], 1] if size == -1 else [counts[-1] * size]
    return counts


def _state(state: Any, folder: str) -> StateConfig:
    element, dims = _type(state, state.input_name), tuple(state.dims)
    ends = PortConfig(state.input_name, element, dims), PortConfig(state.output_name, element, dims)
    if not state.initial_state:
        return StateConfig(*ends, None)
    first = state.initial_state[0]
    sizes = tuple(first.dims)
    if len(sizes) != len(dims) or any(
        size < 0 or dim not in (-1, size) for size, dim in zip(sizes, dims, strict=True)
    ):
        raise ValueError(
            f'gives the state "{state.input_name}" the dims {list(dims)}, '
            f"but its initial_state {list(sizes)}"
        )
    return StateConfig(
        *ends, sizes, first.data_file and f"{folder}/initial_state/{first.data_file}"
    )


def _control(name: str, control: Any) -> Control:
    kind: Any = _enum_name(control, "kind").removeprefix("CONTROL_SEQUENCE_")
    if kind == "CORRID":
        return Control(PortConfig(name, _type(control, name), (1,)), kind, ())
    for prefix, element in _FLAG_TYPES.items():
        if len(values := getattr(control, f"{prefix}_false_true")) == 2:
            return Control(PortConfig(name, element, (1,)), kind, tuple(values))
    raise ValueError(f'gives the control input "{name}" no pair of values for false and true')
