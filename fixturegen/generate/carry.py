"""Which output of a model feeds which of its inputs at the next step."""

import re
from collections.abc import Mapping

from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.signature import Port, Signature

Carry = Mapping[str, str]
"""For each output that holds state, the input that takes it at the next step."""

_EARLIER = {"past", "prev", "previous", "old", "init", "initial"}
_LATER = {"present", "new", "next", "updated", "final"}
_SIDES = {"in", "input", "out", "output", "y"}
_STATE = re.compile(r"state(?!s)|^states|cache|mem|cell|hidden$|\b(h|c|hx|cx|kv)\b")
CACHE = re.compile(r"past|cache|key_values|kv", re.I)


def find_carry(signature: Signature, stated: Mapping[str, str] | None = None) -> dict[str, str]:
    """The pairs that a `carry` rule states, or else those that names and shapes make plain."""
    if stated:
        return _expanded(signature, stated)
    pairs = [
        (output.name, port.name)
        for output in signature.tensor_outputs
        for port in signature.inputs
        if _named_alike(output.name, port.name) and _could_feed(output, port)
    ]
    one_to_one = len(dict(pairs)) == len({name for _, name in pairs}) == len(pairs)
    # A model with no other input is a plain function, whatever its tensors are called.
    return dict(pairs) if one_to_one and len(pairs) < len(signature.inputs) else {}


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _stem(name: str, markers: set[str]) -> str:
    stem = " ".join(word for word in _words(name) if word not in markers | _SIDES)
    return re.sub(r"\bkey values ?", "", stem).strip()


def _named_alike(output: str, fed: str) -> bool:
    given, taken = _stem(output, _LATER), _stem(fed, _EARLIER)
    if "present" in _words(output) and "past" in _words(fed):
        return given == taken
    marked = bool(_LATER & {*_words(output)} and _EARLIER & {*_words(fed)})
    if not (taken and (marked or _STATE.search(taken))):
        return False
    bare = re.sub(r" [0t]$", "", taken)  # h0 becomes hn, and state becomes stateN
    return given in (taken, f"{bare}n", f"{bare} n") or (bare != taken and given == bare)


def _could_feed(output: Port, port: Port) -> bool:
    if None not in (output.type, port.type) and output.type != port.type:
        return False
    if output.shape is None or port.shape is None:
        return True
    return len(output.shape) == len(port.shape) and all(
        ours == theirs
        for ours, theirs in zip(output.shape, port.shape, strict=True)
        if isinstance(ours, int) and isinstance(theirs, int)
    )


def _expanded(signature: Signature, stated: Mapping[str, str]) -> dict[str, str]:
    outputs = {port.name: port for port in signature.tensor_outputs}
    inputs = {port.name: port for port in signature.inputs + signature.overridable}
    carry: dict[str, str] = {}
    for pattern, target in stated.items():
        regex = re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.S)
        found = [match for name in outputs if (match := regex.fullmatch(name))]
        if not found:
            problem = f'`carry` names the output "{pattern}", which this model does not have'
            remedy = f"{suggestion(pattern, outputs)}\nIt is written as output = input"
            raise Fault("unknown-name", problem, remedy)
        for match in found:
            name = target
            for part in match.groups():
                name = name.replace("*", part, 1)
            if name not in inputs:
                problem = f'`carry` names the input "{name}", which this model does not have'
                raise Fault("unknown-name", problem, suggestion(name, inputs))
            if not _could_feed(outputs[match[0]], inputs[name]):
                raise misfit(match[0], str(outputs[match[0]]), inputs[name])
            carry[match[0]] = name
    if len(set(carry.values())) < len(carry):
        raise Fault("cannot-step", "`carry` feeds one input from two outputs", "Keep one of them")
    return carry


def misfit(output: str, held: str, port: Port) -> Fault:
    problem = f'output "{output}" is {held}, so it cannot feed input "{port.name}", which is {port}'
    return Fault("cannot-step", problem, "Set `carry` in a [[model]] rule, as output = input")


def left_behind(signature: Signature, carry: Carry) -> list[str]:
    """The inputs that are named like state, but that no output feeds."""
    return [
        port.name
        for port in signature.inputs
        if port.name not in carry.values()
        and (_STATE.search(_stem(port.name, _EARLIER)) or CACHE.search(port.name))
        and not re.search("encoder|cross|use_|_pos|_len", port.name)
    ]
