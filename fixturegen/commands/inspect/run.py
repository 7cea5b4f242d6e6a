"""`fixturegen inspect`: what a file or folder holds, as lines of text."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from fixturegen.commands.inspect import documents, folders, models, services
from fixturegen.commands.inspect.curl import Addresses, commands
from fixturegen.commands.inspect.documents import Document, read_document
from fixturegen.commands.inspect.values import ROLES, describe_tolerance, listing, quoted, summary
from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.tensor import Tensor
from fixturegen.core.tolerance import Tolerance
from fixturegen.model.graph import Graph
from fixturegen.protocols.base import Message
from fixturegen.protocols.services.base import is_service
from fixturegen.protocols.stored import doubts, opened, stored_case
from fixturegen.store.fixtures import Fixture, manifest_of, record_of, require_intact

TensorLines = Callable[[str, Tensor], Iterator[str]]
_ROWS = 20


def inspect(path: str, addresses: Addresses) -> Iterator[str]:
    path = folders.folder_if_manifest(path)
    if path == documents.STDIN or not os.path.isdir(path):
        return _document(read_document(path), summary)
    if case := folders.case_at(path):
        return _case(case, addresses)
    fixtures, warnings = opened(path)
    return _tree(fixtures, warnings) if fixtures else _loose(path)


def textconv(path: str) -> Iterator[str]:
    """Git gives up on a whole diff if its driver fails, so a file that is unsound gets a hash."""
    try:
        return _document(read_document(path), listing)
    except Fault as fault:
        if not os.path.isfile(path):
            raise
        with suppress(ValueError, Fault):  # Git's copy has lost its folder
            if message := documents.untyped_message(path, documents.read_bytes(path)):
                return _document(message, listing)
        # Git's copies have random names, which must not show as a change.
        return iter([f"not decoded [{fault.code}]: {models.fingerprint(path)}"])


def as_proto_json(path: str) -> str:
    data = documents.read_bytes(path)
    message = read_document(path, data)
    if not isinstance(message, Message) or message.encoding != "pb":
        problem = f"{documents.shown(path)} is no request or response in protobuf"
        raise UsageError("not-a-message", problem, "Give --proto-json a request.pb or response.pb")
    return documents.proto_json(data, message)


def _document(document: Document, lines: TensorLines) -> Iterator[str]:
    if isinstance(document, Graph):
        yield "ONNX model"
        yield from (f"{key}  {value}" for key, value in models.facts(document).items())
        yield from models.protocol_support(document)
    elif isinstance(document, Tensor):
        yield from lines(f"tensor {quoted(document.name)}" if document.name else "tensor", document)
    else:
        yield str(document)
        for key, value in sorted(document.envelope.items()):
            yield f"{key}  {json.dumps(value, ensure_ascii=False, sort_keys=True)}"
        if document.role == "request":
            yield f"asks for  {', '.join(map(quoted, document.wanted)) or 'all outputs'}"
        for name, tensor in document.tensors.items():
            label = f"{ROLES[document.role]} {quoted(name)}"
            yield from lines(label, tensor)
            if tensor.name and tensor.name != name:
                yield f"  recorded as {quoted(tensor.name)}"


def _case(fixture: Fixture, addresses: Addresses) -> Iterator[str]:
    record = record_of(fixture)
    content = list(services.case_lines(fixture) if is_service(fixture) else _tensors(fixture))
    yield f"case  {fixture.id}"
    if record.purpose:
        yield f"purpose  {record.purpose}"
    if turn := record.turn:
        last = ", the last" if turn.last else ""
        yield f"sequence  {turn.sequence}: request {turn.index + 1}{last}"
    yield from _provenance(record.provenance)
    yield f"verified by  {record.verified_by or f'nothing ({record.verification})'}"
    refused = {sent.request: sent.negative for sent in record.exchanges if sent.negative}
    yield f"files  {' '.join(name for name in record.files if name not in refused)}"
    if refused:
        yield f"requests to refuse  {' '.join(dict.fromkeys(refused.values()))}"
    warnings = (*record.warnings, *doubts([fixture]))
    yield from (f"warning: {warning}" for warning in warnings)
    try:
        require_intact(fixture)
    except Fault as fault:
        yield f"warning: {fault.problem}"
    yield from (*content, "", *commands(fixture, addresses))


def _tensors(fixture: Fixture) -> Iterator[str]:
    record, case = record_of(fixture), stored_case(fixture)
    for name, tensor in case.sample.items():
        head, *rest = summary(f"input {quoted(name)}", tensor)
        yield from ("", f"{head}  {record.inputs.get(name, '')}", *rest)
    for name, tensor in case.answer.items():
        head, *rest = summary(f"output {quoted(name)}", tensor)
        limit = describe_tolerance(stored := record.tolerance.get(name, Tolerance()))
        if half := stored.float16:
            limit += f"; in float16 rtol {half.rtol:g}, atol {half.atol:g}"
        yield from ("", f"{head}  {record.outputs.get(name, '')}; {limit}", *rest)
    if record.top_classes:
        yield from ("", "top classes")
        yield from (f"  {c.score:<10.6g} {c.label} ({c.index})" for c in record.top_classes)


def _provenance(rows: Sequence[str]) -> Iterator[str]:
    if rows:
        yield "made from"
        yield from (f"  [{index}] {row}" for index, row in enumerate(rows[:_ROWS]))
    if len(rows) > _ROWS:
        yield f"  ... and {len(rows) - _ROWS:,} more, which the manifest lists"


def _tree(fixtures: list[Fixture], warnings: list[str]) -> Iterator[str]:
    for model, group in groupby(fixtures, lambda fixture: fixture.model):
        cases = list(group)
        manifest = manifest_of(cases[0])
        yield f"{model}  served as {manifest.served_as.name}"
        yield from (f"  {key}  {port}" for key, port in models.ports(manifest.signature).items())
        if manifest.service:
            yield from (f"  {line}" for line in services.model_lines(manifest.service))
        for fixture in cases:
            record = record_of(fixture)
            parts = [" and ".join(dict.fromkeys(sent.format for sent in record.exchanges))]
            parts.append(f"verified by {record.verified_by or 'nothing'}")
            parts += [f"top class {quoted(top.label)}" for top in record.top_classes[:1]]
            yield f"  case {fixture.case}  {', '.join(parts)}"
            if record.purpose:
                yield f"    {record.purpose}"
            yield from (f"    warning: {warning}" for warning in record.warnings)
    yield from (f"warning: {warning}" for warning in warnings)
    yield f"models: {len({fixture.model for fixture in fixtures}):,}, cases: {len(fixtures):,}"


def _loose(folder: str) -> Iterator[str]:
    files = {n: path for n, path in folders.loose_files(folder).items() if folders.is_document(n)}
    if not files:
        raise folders.nothing_in(folder)
    faults = []
    for name, path in files.items():
        yield name
        try:
            yield from (f"  {line}" for line in _document(read_document(path), summary))
        except Fault as fault:
            faults.append(fault)
            yield f"  [{fault.code}] {fault.problem}"
    if faults:
        raise faults[0]
