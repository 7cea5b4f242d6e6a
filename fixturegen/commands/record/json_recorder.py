"""Records a server's answers to the user's own JSON bodies."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import msgspec

from fixturegen.commands.record import tolerances
from fixturegen.commands.record.bodies import RequestBody
from fixturegen.commands.record.changes import Marks, learn_marks, unsteady
from fixturegen.commands.record.client import Client, Timed, ask_repeatedly
from fixturegen.commands.record.recording import RecordedCase, Recording
from fixturegen.commands.record.replies import Credentials, error_pointer
from fixturegen.config.lookup import Config
from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.patterns import is_literal
from fixturegen.core.secrets import (
    SHORTEST_SECRET,
    VARIABLE,
    is_secret,
    masked,
    masked_url,
    secrets_in_document,
    spelled,
    with_variables,
)
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import EXACT, Mismatch, Tolerance
from fixturegen.core.wording import first_few
from fixturegen.protocols.base import Encoded
from fixturegen.protocols.json import fields
from fixturegen.protocols.json.documents import (
    Path,
    field_name,
    parse,
    parts_of,
    place_name,
    text_of,
)
from fixturegen.protocols.json.encoding import merged
from fixturegen.protocols.json.expectations import nothing_to_check
from fixturegen.protocols.json.fields import HIDDEN, Column, Table, pattern_of
from fixturegen.protocols.json.layout import (
    REQUEST,
    RESPONSE,
    JsonLayout,
    Mark,
    exchange_at,
)
from fixturegen.protocols.json.slots import EXACT_FLOATS

_LISTED = 12
_OTHER_VARIABLE = re.compile(rf'"(\w+)"\s*:\s*"\$\{{?(?!{VARIABLE})\w+\}}?"')


class _First(NamedTuple):
    """A case's first reply, which is the one that is stored."""

    body: bytes
    table: Table
    edits: dict[Path, Any]
    """What is stored in place of some of its values."""


class JsonRecorder:
    def __init__(self, client: Client, path: str, model_id: str, config: Config) -> None:
        self._client, self._path, self._exchange = client, path, exchange_at(masked_url(path))
        self._id, self._config = model_id, config
        rule = merged(config.endpoint_rules(model_id))
        self.ready = rule.ready if rule else None
        self._ignored: Marks = dict.fromkeys(rule.ignore if rule else (), "ignored")
        self._credentials = Credentials(client.address.secrets)
        self._first: dict[str, _First] = {}
        self._secret: dict[str, Mark | None] = {}
        """Where replies hold credentials, with a mark if the rest of the value is lost with it."""
        self.warnings: list[str] = []
        """Those that concern the recording as a whole."""

    def record(
        self,
        recording: Recording,
        bodies: Mapping[str, RequestBody],
        round_done: Callable[[], None],
    ) -> dict[str, RecordedCase | Fault]:
        recording.require_same_route(self._path)
        answers, faults = ask_repeatedly(bodies, lambda c: self._ask(c, bodies[c]), round_done)
        given = {at: mark for at, mark in self._secret.items() if mark} | self._ignored
        unmarked = {
            case: [
                replace(answer, content=fields.without(answer.content, given)) for answer in asked
            ]
            for case, asked in answers.items()
        }
        marks = learn_marks(unmarked, {case: bodies[case].data for case in answers}) | given
        runs = {c: [fields.without(a.content, marks) for a in answers[c]] for c in answers}
        self._restore_floats(runs)
        outputs, limits = self._checked(runs, faults)
        self.warnings += self._idle_rules([self._first[case].table for case in answers], outputs)
        alike = len({bodies[c].data for c in outputs}) > 1 and tolerances.all_alike(outputs, limits)
        self.warnings += [tolerances.ALL_ALIKE.format(self._id)] * alike
        if not faults:
            replies = [tables[0] for tables in runs.values()]
            recording.require_same_fields(replies, marks, alike, self._client.address.redacted)
        results: dict[str, RecordedCase | Fault] = {}
        notes = self._notes(marks)
        for case, body in bodies.items():
            if fault := faults.get(case):
                results[case] = Fault(fault.code, f"{body.origin}: {fault.problem}", fault.remedy)
                continue
            recorded = self._recorded(body, self._first.pop(case), marks, limits[case])
            warnings = list(tolerances.looseness(outputs[case], limits[case]))
            results[case] = replace(recorded, warnings=warnings, notes=notes)
            notes = []  # said once
        return results

    def _ask(self, case: str, body: RequestBody) -> Timed[Table]:
        """What equals the first reply is shared with it, so that repeats take little memory."""
        if not (first := self._first.get(case)):
            self._require_no_credential(body.data.decode())
        timed = self._client.answer(self._path, with_variables(body.data), self._exchange.headers)
        data, edits = timed.content.body, dict[Path, Any]()
        if first and data == first.body:
            return Timed(first.table, timed.sent, timed.seconds)
        table = {}
        for column in fields.table_of(self._document(data)).values():
            column = self._hidden(column, edits)
            old = first and first.table.get(column.keys)
            table[column.keys] = old if old and old.equals(column) else column
        self._first.setdefault(case, _First(data, table, edits))
        return Timed(table, timed.sent, timed.seconds)

    def _require_no_credential(self, body: str) -> None:
        given = (
            s for s in self._credentials.given if len(s) >= SHORTEST_SECRET and not s.isalpha()
        )
        remedy = f'Write "${{{VARIABLE}}}" in its place, and export that variable'
        if secrets_in_document(parse(body)) or any(re.search(spelled(s), body) for s in given):
            problem = "the body holds a credential, which is never stored"
            raise Fault("holds-credential", problem, remedy)
        for name in _OTHER_VARIABLE.findall(body):
            if is_secret("any", name, data=True):
                problem = f'"{name}" names a variable that does not start with {VARIABLE}'
                raise Fault("holds-credential", problem, remedy)

    def _document(self, data: bytes) -> Any:
        quoted = self._client.address.quoted
        try:
            document = parse(data)
        except ValueError as error:
            said = quoted(data[: 2**16].decode(errors="replace"))
            problem = f"the reply cannot be recorded, as {error}\nIt is: {said or 'empty'}"
            raise Fault("invalid-reply", problem, "Check the URL's path") from error
        if pointer := error_pointer(document, self._ignored):
            found = secrets_in_document(document) | self._client.address.secrets
            said = quoted(masked(text_of(document).decode(), found))
            rule = f'[[endpoint]] ignore = ["{self._client.address.redacted(pointer)}"]'
            problem = f"the reply has a status of success, but seems to be an error: {said}"
            raise Fault("error-reply", problem, f"Mend the request. If it is an answer, add {rule}")
        return document

    def _hidden(self, column: Column, edits: dict[Path, Any]) -> Column:
        """The column without credentials. `edits` learns how to store it so."""
        credentials, rows = self._credentials, range(len(column.values))
        for depth, key in enumerate(column.keys):
            if key and credentials.within(key):
                if not depth:
                    problem = "a key of the reply holds a credential, which is never stored"
                    raise Fault("holds-credential", problem, "Record a route that echoes none")
                self._secret[pattern_of(column.keys[:depth])] = "changing"
                edits.update({column.path(row)[:depth]: {} for row in rows})
                return column
        if column.values.dtype != object:
            return column
        name = next(filter(None, reversed(column.keys)), "")
        texts = [value for value in column.values if type(value) is str]
        numbers = {int(s) for s in credentials.given if s.isdecimal()}
        if not (
            credentials.within("\0".join(texts))
            or any(is_secret(text, name, data=True) for text in set(texts))
            or (numbers and any(type(value) is int and value in numbers for value in column.values))
        ):
            return column
        for checked in fields.without({column.keys: column}, self._ignored).values():
            credentials.require_no_lookalike(checked.values, place_name(column.pattern))
        values = column.values.copy()
        for row, value in enumerate(column.values):
            if type(value) is int and value in numbers:
                edits[column.path(row)], self._secret[column.pattern] = 0, "changing"
            elif type(value) is str and (hidden := credentials.hidden(value, name)) != value:
                edits[column.path(row)] = values[row] = hidden
                self._secret.setdefault(column.pattern, None)
        return replace(column, values=values)

    def _restore_floats(self, runs: Mapping[str, Sequence[Table]]) -> None:
        """JavaScript and Go write 1.0 as 1. A field that has floats elsewhere has them here too."""
        tables = (table for tables in runs.values() for table in tables)
        floats = {keys for table in tables for keys, c in table.items() if c.values.dtype != object}
        for case, (first, *_) in runs.items():
            for column in (first[keys] for keys in floats & first.keys()):
                if column.types == {int} and max(map(abs, column.values)) < EXACT_FLOATS:
                    first[column.keys] = replace(column, values=column.values.astype(float))
                    self._first[case].edits[column.path(0)] = float(column.values[0])

    def _checked(
        self, runs: Mapping[str, Sequence[Table]], faults: dict[str, Fault]
    ) -> tuple[dict[str, Tensors], dict[str, dict[str, Tolerance]]]:
        """The fields and tolerances of the cases whose replies agree. The others join `faults`."""
        outputs: dict[str, Tensors] = {}
        floats: dict[str, dict[str, Sequence[Tensor]]] = defaultdict(dict)
        for case, (first, *repeats) in runs.items():
            if unlike := [keys for table in repeats for keys in fields.out_of_line(first, table)]:
                pointer = field_name(pattern_of(min(unlike, key=len)))
                problem = f"{place_name(pointer)} comes and goes, or changes its type or length"
                faults[case] = _unsteady(problem, pointer)
            elif not first:
                faults[case] = nothing_to_check()
            else:
                own: dict[str, Tensor] = {}
                outputs[case] = own
                for name, field in fields.fields_in(first).items():
                    moved = [t for t in repeats if any(t[k] is not first[k] for k in field.rows)]
                    if field.sort is float:
                        floats[name][case] = field.tensors(first, *moved)
                    own[name] = (
                        floats[name][case][0] if field.sort is float else field.tensors(first)[0]
                    )
        measured = {name: tolerances.measured(cases) for name, cases in floats.items()}
        limits = {}
        for case, found in list(outputs.items()):
            rules = self._config.tolerance_rules(self._id, case)
            limits[case] = {
                name: fields.under_rules(
                    measured.get(name, {}).get(case, EXACT), rules, name, t.type
                )
                for name, t in found.items()
            }
            if mismatch := _disagreement(runs[case], limits[case]):
                faults[case] = _unsteady(mismatch.message, mismatch.tensor.partition(" (")[0])
                del outputs[case]
        return outputs, limits

    def _recorded(
        self, body: RequestBody, first: _First, marks: Marks, limits: dict[str, Tolerance]
    ) -> RecordedCase:
        holder: Any = [parse(first.body)]
        for path in sorted(first.edits, key=len, reverse=True):
            *above, last = (0, *path)
            reduce(getitem, above, holder)[last] = first.edits[path]
        files = {REQUEST: [body.data], RESPONSE: [text_of(holder.pop(), indent=1), b"\n"]}
        layout = msgspec.to_builtins(JsonLayout(self.ready and masked_url(self.ready), marks=marks))
        details = {
            mark: sorted(at for at in marks if marks[at] == mark)
            for mark in ("changing", "ignored")
        }
        return RecordedCase(
            Encoded(files, [self._exchange], layout=layout), limits, details=details
        )

    def _notes(self, marks: Marks) -> list[str]:
        learned = {at: mark for at, mark in marks.items() if at not in self._ignored}
        places = {
            "checked for their type alone": [at for at in learned if learned[at] == "changing"],
            "not checked, as they come and go": [at for at in learned if learned[at] == "ignored"],
            f"stored without a credential, for which {HIDDEN} stands": list(self._secret),
        }
        return [f"{how}: {first_few(at, _LISTED, place_name)}" for how, at in places.items() if at]

    def _idle_rules(self, tables: Sequence[Table], first: Mapping[str, Tensors]) -> Iterator[str]:
        """Pointers that lead nowhere, in rules that name this recording."""
        names = list(dict.fromkeys(name for tensors in first.values() for name in tensors))
        for rule in self._config.endpoint_rules(self._id) if tables else ():
            for pointer in rule.ignore if is_literal(rule.match) else ():
                if not any(_marked(table, [pointer]) for table in tables):
                    yield f'no reply of {self._id} has "{pointer}", which `ignore` names'
        rules = {r: None for case in first for r in self._config.tolerance_rules(self._id, case)}
        for output in (r.output for r in rules if is_literal(r.match) and r.output is not None):
            if not any(fields.covers(output, name) for name in names):
                yield (
                    f'no checked field of {self._id} is "{output}", which a [[tolerance]] rule '
                    f"names. {suggestion(output, names)}"
                )


def _marked(table: Table, pointers: Iterable[str]) -> bool:
    covered = (column.under(parts_of(at)) for at in pointers for column in table.values())
    return any(rows is not None and rows.any() for rows in covered)


def _disagreement(runs: Sequence[Table], limits: Mapping[str, Tolerance]) -> Mismatch | None:
    def in_force(name: str, expected: Tensor) -> Tolerance:
        return tolerances.in_force(limits[name], expected)

    found = (m for table in runs[1:] for m in fields.value_mismatches(runs[0], table, in_force))
    return next(found, None)


def _unsteady(difference: str, pointer: str) -> Fault:
    return unsteady(difference, f'[[endpoint]] ignore = ["{pointer}"]')
