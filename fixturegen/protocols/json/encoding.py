"""Writes a case as its [[endpoint]] rule says."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import structs

from fixturegen.config.endpoint_rule import ONE_INPUT, EndpointRule, is_placeholder
from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import Fault, Unsupported, suggestion
from fixturegen.core.secrets import VARIABLE, masked_url, secrets_in_document
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import STRING, Tensor
from fixturegen.protocols import protocol_named
from fixturegen.protocols.base import Encoded, Piece, Request, Target
from fixturegen.protocols.json import layout
from fixturegen.protocols.json.documents import ANY, Path, parse, parts_of, pointer_to
from fixturegen.protocols.json.fields import fields_of
from fixturegen.protocols.json.layout import REQUEST, RESPONSE, UNSENT, JsonLayout, Slot, layout_of
from fixturegen.protocols.json.slots import document_of, nested, read_all
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.tensors.arrays import flat_pieces

_ELSEWHERE = "Test this case in another format, or add a [[skip]] rule"
MLFLOW_REPLY = "/predictions"
"""Where MLflow puts its outputs by name, or the bare list of one unnamed tensor."""


def merged(
    rules: Sequence[EndpointRule], inputs: Collection[str] = (), outputs: Collection[str] = ()
) -> EndpointRule | None:
    """Later rules win, key by key, and any key wins over a preset. `ignore` adds up."""
    if not rules:
        return None
    rule = _mlflow(inputs, outputs) if any(rule.preset for rule in rules) else rules[0]
    for later in rules:
        keys = {key: value for key, value in structs.asdict(later).items() if value is not None}
        ignore = list(dict.fromkeys(rule.ignore + later.ignore))
        rule = replace(rule, **keys | {"ignore": ignore})
    return rule


def _mlflow(inputs: Collection[str], outputs: Collection[str]) -> EndpointRule:
    # MLflow takes one input as a bare list whether or not its signature names it.
    sent = ONE_INPUT + min(inputs) if len(inputs) == 1 else "$inputs"
    return EndpointRule(
        "**",
        path="/invocations",
        ready="/ping",
        request=json.dumps({"inputs": sent}),
        outputs={name: MLFLOW_REPLY + pointer_to([name]) for name in outputs} or None,
    )


def encode(case: TensorCase, target: Target) -> Encoded:
    rule = merged(target.endpoints, case.sample, case.answer)
    if not rule or not (rule.path or rule.request or rule.outputs):
        raise Unsupported(
            "no-endpoint",
            "no [[endpoint]] rule says what this model's JSON looks like",
            "Add one to fixturegen.toml: docs/servers.md has rules to copy",
        )
    if not (rule.path and rule.request and rule.outputs):
        lacking = [key for key in ("path", "request", "outputs") if not getattr(rule, key)]
        raise _invalid(f"it lacks `{lacking[0]}`", "Set `path`, `request` and `outputs`")
    if case.turn:
        problem = "its server keeps state by sequence, which an [[endpoint]] cannot name"
        raise Unsupported("unsupported-value", problem, _ELSEWHERE)
    if secrets_in_document(body := parse(rule.request)):
        raise Fault(
            "holds-credential",
            "the [[endpoint]] rule's `request` holds a credential, which is never stored",
            f'Write "${{{VARIABLE}}}" in its place, and export that variable for replay',
        )
    template = _Template(case, target.signature)
    request = template.filled(body, ())
    slots = [template.slot("output", name, at) for name, at in rule.outputs.items()]
    if len(case.answer) == 1 and not any(given.outputs for given in target.endpoints):
        slots = [replace(slots[0], or_at=MLFLOW_REPLY)]
    try:
        response = document_of(case.answer, slots)
    except ValueError as error:
        raise _invalid(str(error), "Give each output a place of its own in `outputs`") from error
    files: dict[str, Iterable[Piece]] = {
        layout.REQUEST: [msgspec.json.encode(request)],
        layout.RESPONSE: [msgspec.json.encode(response)],
    }
    if unsent := {name: t for name, t in case.sample.items() if name not in template.slots}:
        kept = protocol_named("ort").encode_request(Request(unsent, ()), "pb", target)
        files[layout.UNSENT] = kept[0]
    places = JsonLayout(
        rule.ready and masked_url(rule.ready), tuple(template.slots.values()), tuple(slots)
    )
    exchange = layout.exchange_at(masked_url(rule.path))
    return Encoded(files, [exchange], layout=msgspec.to_builtins(places))


class _Template:
    """Fills in a rule's `request`, and notes where each input went."""

    def __init__(self, case: TensorCase, signature: Signature | None) -> None:
        self.case = case
        ports = signature.inputs + signature.overridable + signature.outputs if signature else ()
        # By the model's shape: a free axis stays a list even where it has one value.
        self._columns = {port.name for port in ports if port.shape and port.shape[1:] == (1,)}
        self.slots: dict[str, Slot] = {}

    def filled(self, value: Any, path: Path) -> Any:
        if isinstance(value, dict):
            return {key: self.filled(part, (*path, key)) for key, part in value.items()}
        if isinstance(value, list):
            return [self.filled(part, (*path, index)) for index, part in enumerate(value)]
        if not isinstance(value, str) or not is_placeholder(value):
            return value
        if value == "$inputs":
            return {name: self._input(name, (*path, name)) for name in self.case.sample}
        if value == "$rows":
            return self._rows(path)
        if value == "$texts":
            return self._texts()
        return self._input(value.removeprefix(ONE_INPUT), path)

    def _input(self, name: str, path: Path) -> Any:
        self.slots[name] = slot = self.slot("input", name, pointer_to(path))
        if 0 in (tensor := self.case.sample[name]).shape[:-1]:
            problem = f'input "{name}" is {tensor}, and empty lists cannot show that shape'
            raise Unsupported("unsupported-value", problem, _ELSEWHERE)
        return nested(tensor, slot)

    def _rows(self, path: Path) -> list[dict[str, Any]]:
        inputs = self.case.sample
        counts = {tensor.shape[:1] for tensor in inputs.values()}
        if len(counts) != 1 or counts & {(), (0,)}:
            held = ", ".join(f'"{name}" is {tensor}' for name, tensor in inputs.items())
            problem = f'"$rows" needs inputs with the same rows, but {held or "there is none"}'
            raise Unsupported("unsupported-value", problem, 'Use "$inputs", or set `dims`')
        columns = [self._input(name, (*path, ANY, name)) for name in inputs]
        return [dict(zip(inputs, row, strict=True)) for row in zip(*columns, strict=True)]

    def _texts(self) -> list[str]:
        if not self.case.texts:
            raise Unsupported(
                "no-texts",
                'the request has "$texts", but this case was not made from texts',
                'Set data = "FILE.txt" in a [[model]] rule, or add a [[skip]] rule for the case',
            )
        return list(self.case.texts)

    def slot(self, role: str, name: str, pointer: str) -> Slot:
        tensors = self.case.sample if role == "input" else self.case.answer
        if name not in tensors:
            raise _invalid(f'the case has no {role} "{name}"', suggestion(name, tensors))
        tensor, in_rows = tensors[name], parts_of(pointer).count(ANY) == 1
        nullable = in_rows and role == "input" and tensor.type.inexact
        if obstacle := _obstacle(tensor, nullable):
            problem = f'{role} "{name}" holds {obstacle}, which JSON cannot carry portably'
            raise Unsupported("unsupported-value", problem, _ELSEWHERE)
        column = in_rows and name in self._columns and tensor.shape[1:] == (1,)
        return Slot(name, pointer, tensor.type.name, tensor.shape, column, nullable)


def _obstacle(tensor: Tensor, nullable: bool) -> str | None:
    if tensor.type is STRING:
        return None if tensor.is_utf8 else "strings that are not UTF-8"
    if tensor.type.kind == "complex" or tensor.type.bits < 8:
        return f"{tensor.type.name} values"
    if nullable:  # msgspec writes NaN as null
        return "infinity" if any(np.isinf(piece).any() for piece in flat_pieces(tensor)) else None
    if tensor.type.inexact and not all(np.isfinite(piece).all() for piece in flat_pieces(tensor)):
        return "NaN or infinity"
    return None


def _invalid(problem: str, remedy: str) -> Fault:
    return Fault("invalid-endpoint", f"the [[endpoint]] rule does not fit: {problem}", remedy)


def stored_case(fixture: Fixture) -> TensorCase:
    """It lacks the outputs that the rule left out."""
    layout = layout_of(fixture)
    try:
        request = parse(fixture.read(REQUEST))
        if not layout.outputs:  # a recording
            reply = parse(fixture.read(RESPONSE))
            return Case(fields_of(request, {}), fields_of(reply, layout.marks))
        inputs = dict(read_all(request, layout.inputs))
        if UNSENT in record_of(fixture).files:
            inputs |= protocol_named("ort").decode_request(fixture.read(UNSENT), "pb", {}).inputs
        return Case(inputs, read_all(parse(fixture.read(RESPONSE)), layout.outputs))
    except ValueError as error:
        problem = f"the JSON files of {fixture.id} do not fit its manifest: {error}"
        raise Fault("invalid-manifest", problem, "Build or record it again") from error
