"""Records a server's answers to the user's own JSON bodies."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from fixturegen.config.lookup import Config
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.patterns import is_literal
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import EXACT, Tolerance
from fixturegen.core.wording import first_few
from fixturegen.formats.base import Encoded
from fixturegen.formats.json import fields
from fixturegen.formats.json.documents import (
    ANY,
    Spot,
    field_name,
    parse,
    place_name,
    side_by_side,
    text_of,
)
from fixturegen.formats.json.endpoints import merged
from fixturegen.formats.json.expectations import nothing_to_check
from fixturegen.formats.json.layout import REQUEST, RESPONSE, JsonLayout, exchange_at
from fixturegen.recording import noise
from fixturegen.recording.asking import ask_repeatedly
from fixturegen.recording.bodies import GivenBody
from fixturegen.recording.changes import Marks, learn_marks
from fixturegen.recording.echoes import holds_secret
from fixturegen.recording.error_replies import error_pointer
from fixturegen.recording.link import Link
from fixturegen.recording.shelf import Take

_LISTED = 12


class JsonRecorder:
    def __init__(self, link: Link, path: str, model_id: str, config: Config) -> None:
        self._link, self._exchange = link, exchange_at(path)
        self._id, self._config = model_id, config
        rule = merged(config.endpoint_rules(model_id))
        self.ready = rule.ready if rule else None
        self._ignored: Marks = dict.fromkeys(rule.ignore if rule else (), "ignored")
        self.warnings: list[str] = []
        """Those that concern the recording as a whole."""

    def record(
        self, bodies: Mapping[str, GivenBody], round_done: Callable[[], None]
    ) -> dict[str, Take | Fault]:
        replies, faults = ask_repeatedly(bodies, self._ask, round_done)
        given: dict[str, Marks] = {
            case: {at: "changing" for reply in asked for at in reply.content[1]}
            for case, asked in replies.items()
        }
        given = {case: echoed | self._ignored for case, echoed in given.items()}
        answers = {c: [replace(r, content=r.content[0]) for r in replies[c]] for c in replies}
        marks = learn_marks(answers, given, {case: bodies[case].data for case in answers})
        documents = {case: [a.content for a in asked] for case, asked in answers.items()}
        runs = {}
        for case, asked in documents.items():
            spots = list(side_by_side(asked, marks[case]))
            if all(spot.mark for spot in spots):
                faults[case] = nothing_to_check()
            else:
                runs[case] = {n: fields.tensors_of(s) for n, s in fields.grouped(spots).items()}
        limits = self._tolerances(runs)
        first = {case: {name: run[0] for name, run in runs[case].items()} for case in runs}
        self.warnings += self._idle_rules([asked[0] for asked in documents.values()], first)
        if len({bodies[case].data for case in runs}) > 1:
            self.warnings += noise.sameness(self._id, first, limits)
        shared = Counter(at for case in runs for at in marks[case])
        results: dict[str, Take | Fault] = {}
        for case, body in bodies.items():
            if fault := faults.get(case):
                results[case] = Fault(fault.code, f"{body.origin}: {fault.problem}", fault.remedy)
                continue
            own = [at for at in marks[case] if shared[at] < len(runs) and at not in given[case]]
            warnings = [*_weaknesses(documents[case], marks[case], own)]
            warnings += noise.looseness(first[case], limits[case])
            if echoed := [at for at in given[case] if shared[at] < len(runs)]:
                warnings.append(
                    f"weak-fixture: {_listed(echoed)} holds a value of a --header or of the URL "
                    "for this request, so it is stored as *** and checked for its type alone"
                )
            results[case] = self._recorded(body, documents[case][0], marks[case], limits[case])
            results[case] = replace(results[case], warnings=warnings)
        # They are the same for most cases, so they are said once.
        for case in list(runs)[:1]:
            results[case] = replace(results[case], notes=self._notes(marks[case]))
        return results

    def _ask(self, body: GivenBody) -> tuple[Any, list[str]]:
        """The reply without credentials, and the pointers to where it held some."""
        link, sent = self._link, self._exchange
        if link.echoes.within(body.data.decode()):
            raise holds_secret("the body")
        reply = link.answer(sent.http_path or "", body.data, sent.headers)
        try:
            document = parse(reply.body)
        except ValueError as error:
            said = link.address.quoted(reply.body[: 2**16].decode(errors="replace"))
            problem = f"the reply cannot be recorded, as {error}\nIt is: {said or 'empty'}"
            raise Fault("invalid-reply", problem, "Check the URL's path") from error
        if pointer := error_pointer(document, self._ignored):
            said = link.address.quoted(text_of(document).decode())
            raise Fault(
                "error-reply",
                f"the reply has the status {reply.status}, but seems to be an error: {said}",
                f'Mend the request. If it is an answer, add [[endpoint]] ignore = ["{pointer}"]',
            )
        return link.echoes.scrubbed(document)

    def _tolerances(
        self, runs: Mapping[str, Mapping[str, Sequence[Tensor]]]
    ) -> dict[str, dict[str, Tolerance]]:
        floats: dict[str, dict[str, Sequence[Tensor]]] = defaultdict(dict)
        for case, found in runs.items():
            for name in (name for name in found if found[name][0].type.inexact):
                floats[name][case] = found[name]
        measured = {name: noise.measured(cases) for name, cases in floats.items()}
        return {
            case: {
                name: fields.under_rules(
                    measured.get(name, {}).get(case, EXACT),
                    self._config.tolerance_rules(self._id, case),
                    name,
                    tensors[0].type,
                )
                for name, tensors in found.items()
            }
            for case, found in runs.items()
        }

    def _recorded(
        self, body: GivenBody, document: Any, marks: Marks, limits: dict[str, Tolerance]
    ) -> Take:
        files = {REQUEST: [body.data], RESPONSE: [text_of(document, indent=1) + b"\n"]}
        layout = msgspec.to_builtins(JsonLayout(self.ready, marks=marks))
        details = {
            mark: sorted(at for at in marks if marks[at] == mark)
            for mark in ("changing", "ignored")
        }
        return Take(Encoded(files, [self._exchange], layout=layout), limits, details=details)

    def _notes(self, marks: Marks) -> list[str]:
        said = {
            "changing": "checked for their type alone, as they change or echo a credential",
            "ignored": "not checked, as they come and go or change their type",
        }
        learned = {
            mark: [at for at in marks if marks[at] == mark and at not in self._ignored]
            for mark in said
        }
        return [f"{said[mark]}: {_listed(found)}" for mark, found in learned.items() if found]

    def _idle_rules(self, documents: Sequence[Any], first: Mapping[str, Tensors]) -> Iterator[str]:
        """Pointers that lead nowhere, in rules that name this recording."""
        names = list(dict.fromkeys(name for tensors in first.values() for name in tensors))
        for rule in self._config.endpoint_rules(self._id) if documents else ():
            for pointer in rule.ignore if is_literal(rule.match) else ():
                walks = (side_by_side([document], {pointer: "ignored"}) for document in documents)
                if not any(spot.mark for walk in walks for spot in walk):
                    yield f'no reply of {self._id} has "{pointer}", which `ignore` names'
        rules = {r: None for case in first for r in self._config.tolerance_rules(self._id, case)}
        for output in (r.output for r in rules if is_literal(r.match) and r.output is not None):
            if not any(fields.covers(output, name) for name in names):
                yield (
                    f'no checked field of {self._id} is "{output}", which a [[tolerance]] rule '
                    f"names. {suggestion(output, names)}"
                )


def _weaknesses(documents: Sequence[Any], marks: Marks, own: Sequence[str]) -> Iterator[str]:
    """`own` are the marks that other cases lack."""
    if own:
        yield (
            f"unsteady-field: {_listed(own)} changed for this request and not for others, where "
            "it stays exact. If it is no part of the answer, list it in [[endpoint]] ignore"
        )
    lost = {
        field_name(spot.pattern): None
        for spot in side_by_side(documents, marks)
        if spot.mark == "changing" and _is_data(spot, marks)
    }
    if lost:
        yield (
            f"weak-fixture: the values in {_listed(list(lost))} change between equal requests, "
            "so they are not compared"
        )


def _is_data(spot: Spot, marks: Marks) -> bool:
    """A list, or a list's floats, is more likely an answer than an id or a time."""
    first = spot.values[0]
    all_floats = type(first) is float and spot.pattern.endswith(f"/{ANY}") and spot.pattern in marks
    return all_floats or isinstance(first, list)


def _listed(pointers: Sequence[str]) -> str:
    return first_few(pointers, _LISTED, place_name)
