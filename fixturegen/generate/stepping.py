"""How a model that keeps state gets from one request to the next."""

import re
from collections.abc import Mapping

import numpy as np

from fixturegen.core.errors import Fault
from fixturegen.core.port_names import POSITIONS, is_mask
from fixturegen.core.signature import Port, Signature
from fixturegen.core.tensor import STRING, Tensor, Tensors, blank
from fixturegen.generate.carry import CACHE, Carry, misfit
from fixturegen.tensors.arrays import Array, from_array, to_array

_LENGTH = re.compile(r"past|seq|len|time|total|cache", re.I)
_TOKENS = re.compile(r"(^|_)(input_ids?|tokens?|token_ids?)$|^ids$", re.I)
_SEEN = re.compile(r"^(past_?(seq|sequence)?_?len(gth)?s?|offset|start_pos)$", re.I)
_TOTAL = re.compile(r"^total_?(seq|sequence)?_?len(gth)?s?$", re.I)
_FLAG = re.compile(r"use_?(cache|past)", re.I)
_NO_TOKENS = re.compile(r"mask|type|segment|len|rate|^sr$", re.I)


def token_input(signature: Signature, carry: Carry) -> str | None:
    """The input that takes a decoder's next token. None if the model is no decoder."""
    whole = [
        port.name
        for port in signature.inputs
        if port.type in ("int32", "int64")
        and port.shape != ()
        and port.name not in carry.values()
        and not any(kind.search(port.name) for kind in (_NO_TOKENS, POSITIONS, _SEEN, _FLAG))
    ]
    named = [name for name in whole if _TOKENS.search(name)]
    alone = whole if len(signature.inputs) == len(carry) + 1 else []
    found = [name for name in named if "decoder" in name] or named or alone
    return found[0] if len(found) == 1 and _scores_output(signature, carry) else None


def _scores_output(signature: Signature, carry: Carry) -> str | None:
    floats = [
        port.name
        for port in signature.tensor_outputs
        if port.name not in carry
        and port.element.kind == "float"
        and (port.shape is None or port.shape[-1:] not in ((), (1,)))
    ]
    found = [name for name in floats if re.search("logit|score|prob", name, re.I)] or floats
    return found[0] if len(found) == 1 else None


def _follows_tokens(name: str, tokens: str) -> bool:
    """Whether an input belongs to the decoder's side of a model that may have an encoder too."""
    return "decoder" in name if "decoder" in tokens else not re.search("encoder|cross", name)


def cache_axis(port: Port) -> int | None:
    """The axis along which a state grows from step to step. None if it keeps its size."""
    free = [
        (axis, dim or "")
        for axis, dim in enumerate(port.shape or ())
        if not isinstance(dim, int) and not re.search("(?i)batch|^[nb]$", dim or "")
    ]
    if named := [axis for axis, dim in free if _LENGTH.search(dim)]:
        return named[-1]
    if not free or not CACHE.search(port.name):
        return None
    # Before the length comes the batch: an axis that is free too, or of size 1.
    axis = free[-1][0]
    batched = any(dim == 1 or not isinstance(dim, int) for dim in (port.shape or ())[:axis])
    return axis if batched else None


def first_state(signature: Signature, carry: Carry, inputs: Tensors) -> dict[str, Tensor]:
    """Zero state or an empty cache, and a merged decoder's flag, to go with these inputs.

    A state that `inputs` holds lends its shape. One whose shape stays unknown is left out.
    """
    ports = {port.name: port for port in signature.inputs + signature.overridable}
    others = {name: tensor for name, tensor in inputs.items() if name not in carry.values()}
    sizes = {
        dim: size
        for name, tensor in others.items()
        for dim, size in zip(ports[name].shape or (), tensor.shape, strict=False)
        if isinstance(dim, str)
    }
    rows = next((tensor.shape[0] for tensor in others.values() if len(tensor.shape) > 1), None)
    state = {}
    for name in carry.values():
        port = ports[name]
        if name not in inputs and port.shape is None:
            continue
        declared = [sizes.get(dim) if isinstance(dim, str) else dim for dim in port.shape or ()]
        shape: list[int | None] = list(inputs[name].shape) if name in inputs else declared
        if (axis := cache_axis(port)) is not None:
            shape[axis] = 0
        if shape.count(None) == 1:
            shape[shape.index(None)] = rows
        if None not in shape:
            state[name] = blank(port.element, tuple(size or 0 for size in shape))
    for port in signature.inputs:
        if carry and _FLAG.search(port.name):
            one = tuple(dim if isinstance(dim, int) else 1 for dim in port.shape or ())
            state[port.name] = blank(port.element, one)
    return state


def first_inputs(signature: Signature, carry: Carry, inputs: Tensors) -> dict[str, Tensor]:
    """A whole request, turned into one that starts a sequence."""
    first = {**inputs, **first_state(signature, carry, inputs)}
    if (tokens := token_input(signature, carry)) is None:
        return first
    ports = {port.name: port for port in signature.inputs}
    length = inputs[tokens].shape[-1]
    for name in ports.keys() - carry.values():
        if not _follows_tokens(name, tokens) or inputs[name].type is STRING:
            continue
        values = to_array(inputs[name])
        if _masks_tokens(name, values) and ports[name].takes_shape((*values.shape[:-1], length)):
            first[name] = from_array(values[..., -length:])
        elif _SEEN.search(name) or _TOTAL.search(name):
            first[name] = from_array(np.full_like(values, 0 if _SEEN.search(name) else length))
        elif POSITIONS.search(name) and values.ndim and values.size:
            first[name] = from_array(values - values.min(axis=-1, keepdims=True))
    return first


def _masks_tokens(name: str, values: Array) -> bool:
    return is_mask(name) and values.ndim in (1, 2)


def next_inputs(
    signature: Signature, carry: Carry, inputs: Tensors, outputs: Tensors
) -> dict[str, Tensor]:
    """The request after this one. What is neither state nor tied to a decoder's tokens stays."""
    ports = {port.name: port for port in signature.inputs + signature.overridable}
    following = dict(inputs)
    for output, name in carry.items():
        # After its first step, a merged decoder gives an empty stand-in for the encoder's cache.
        if outputs[output].size or name not in inputs or not inputs[name].size:
            if not ports[name].takes(outputs[output]):
                raise misfit(output, str(outputs[output]), ports[name])
            held = outputs[output]
            following[name] = Tensor(held.type, held.shape, held.data, held.strings)
    for name, tensor in inputs.items():
        if carry and _FLAG.search(name):
            following[name] = from_array(np.ones_like(to_array(tensor)))
    tokens, scores = token_input(signature, carry), _scores_output(signature, carry)
    if tokens and scores:
        own = [n for n in inputs if n not in carry.values() and _follows_tokens(n, tokens)]
        arrays = {name: to_array(inputs[name]) for name in own}
        # A lone axis of tokens is the batch of a recurrent cell, and else the sequence.
        cell = bool(carry) and all(cache_axis(ports[name]) is None for name in carry.values())
        changed = _decoded(arrays, tokens, to_array(outputs[scores]), bool(carry), cell)
        for name, values in changed.items():
            following[name] = from_array(values.astype(arrays[name].dtype))
            if not ports[name].takes(following[name]):
                raise Fault(
                    "cannot-step",
                    f'the next step needs {following[name]} for input "{name}", '
                    f"which is {ports[name]}",
                    "Export the decoder with a free sequence axis, or take out `steps`",
                )
    return following


def _decoded(
    arrays: Mapping[str, Array], tokens: str, scores: Array, remembers: bool, cell: bool
) -> dict[str, Array]:
    """The inputs that change as a decoder takes its own best token."""
    ids = arrays[tokens]
    rows = ids.reshape(1 if ids.ndim == 1 and not cell else len(ids), -1)
    count, length = rows.shape
    masks = [values for name, values in arrays.items() if _masks_tokens(name, values)]
    seen = np.atleast_2d(masks[0])[:, -length:] != 0 if masks else np.ones(rows.shape, bool)
    last = length - 1 - seen[:, ::-1].argmax(axis=1)
    if scores.size not in (count * scores.shape[-1], rows.size * scores.shape[-1]):
        problem = f'the scores have the shape {list(scores.shape)}, which does not fit "{tokens}"'
        raise Fault("cannot-step", problem, "Take out `steps`, or make the steps with `prepare`")
    by_place = scores.reshape(count, -1, scores.shape[-1])
    best = by_place[np.arange(count), last if by_place.shape[1] > 1 else 0].astype("f8").argmax(-1)

    def then(old: Array, new: Array) -> Array:
        """Without a cache, each request holds all the tokens so far."""
        return new if remembers else np.concatenate([old, new], axis=-1)

    changed = {
        tokens: then(ids, best if ids.ndim == 1 else best.reshape(count, *[1] * (ids.ndim - 1)))
    }
    for name, values in arrays.items():
        if _masks_tokens(name, values):
            changed[name] = np.concatenate([values, np.ones_like(values[..., :1])], axis=-1)
        elif _SEEN.search(name) or _TOTAL.search(name):
            changed[name] = values + (length if _SEEN.search(name) else 1)
        elif POSITIONS.search(name) or "token_type" in name:
            if values.shape == rows.shape:
                latest = values[np.arange(count), last][:, None]
            else:
                latest = values[..., -1:] if values.shape[-1:] == (length,) else values
            changed[name] = then(values, latest + bool(POSITIONS.search(name)))
    return changed
