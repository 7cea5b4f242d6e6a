"""Names the mistake behind a service's wrong answers. A wrong name is worse than none."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from fixturegen.checks.calls import Finding, Pattern
from fixturegen.checks.text_causes import cause_of_text, is_only_coarse
from fixturegen.core.errors import Fault
from fixturegen.core.sample import Diagnosis, Mistake
from fixturegen.core.structs import replace
from fixturegen.core.wording import counted, first_few
from fixturegen.protocols.services.chat import STREAM
from fixturegen.tasks.expectation import Observation, ServiceExpectation

_NEAR = 1.5
"""Bounds from a rival's answer, within which a reply counts as that rival's."""
_EXACT = 0.02
_CONVINCING = 0.7
_PRECISION_BOUNDS = 12
_SUSPECTED = {
    "tokenisation": "The server tokenises some texts in another way than the model's tokenizer",
    "truncation": "The server cuts texts earlier than the model does",
    "orientation": "The server does not turn pictures as their EXIF data says",
    "channels": "The server turns some kinds of picture into RGB in another way",
    "resize": "The server resizes pictures of some sizes in another way",
    "missing-values": "The server handles gaps in another way than the model",
    "columns": "The server changes some values on their way to the model",
}
_SPARED = {
    "channels": "The server handles colour in another way than the model: only grey pictures pass",
    "resize": "The server resizes in another way: only pictures that need no resizing pass",
}
_ORDER = Mistake("order", "The answers are right, but in the wrong places or order")
_COUNT = Mistake("batch-size", "The server loses answers of a batch")
_PADDING = Mistake("padding", "The server lets a batch's padding change its shorter texts' answers")
_PRECISION = Mistake("precision", "The server computes more coarsely than `precision` allows")
_STREAM = Mistake("stream", "The server is right when it answers whole, and wrong when it streams")


def with_causes(findings: Sequence[Finding]) -> Iterator[Finding]:
    """The failed ones among a model's findings, as each bears on the others."""
    judged = [(f, f.expected) for f in findings if isinstance(f.expected, ServiceExpectation)]
    if not any(finding.fault for finding, _ in judged):
        return
    evidence = _Evidence([own for _, own in judged if own.exchange.encoding == "json"])
    failed = [(f, own, evidence.cause_of(f, own)) for f, own in judged if f.fault]
    items: dict[Mistake | None, list[str]] = defaultdict(list)
    for _, own, mistake in failed:
        if len(own.case.sample) == 1 and own.exchange.encoding == "json":
            items[mistake].append(_shown(own))
    for finding, own, mistake in failed:
        if mistake and finding.fault:
            finding = _named(finding, own, mistake, items[mistake], evidence)
        yield finding


def _shown(own: ServiceExpectation) -> str:
    """Long texts may start alike, and then their lengths tell them apart."""
    text, size = own.task.shown(own.case.sample[0]), own.case.answer[0].size
    return f"{text} ({counted(size, 'token')})" if size and text.endswith('..."') else text


def _named(
    finding: Finding,
    own: ServiceExpectation,
    mistake: Mistake,
    items: Sequence[str],
    evidence: "_Evidence",
) -> Finding:
    count = f"{len(items)} of {counted(len(evidence.alone), own.task.noun)}" if items else ""
    advice = own.remedy
    if mistake is _PRECISION:
        advice = 'If it is quantised on purpose, add a [[tolerance]] rule with precision = "int8"'
    elif 1 < len(items) < len(evidence.alone) * _CONVINCING:
        most = 2 if own.service.takes == "row" else 8
        advice = f"It shows in {first_few(list(dict.fromkeys(items)), most)}"
    lines = [mismatch.message for mismatch in finding.outcome.mismatches[:3]]
    for seen in (own.seen or ())[:1]:
        rivals = (
            a for name, a in seen.expected.rivals.items() if own.service.rivals.get(name) == mistake
        )
        if (rival := next(filter(None, rivals), None)) and lines:
            lines.append(
                f"Against that mistake's answer: {own.task.evidence(own.service, rival, seen.got)}"
            )
    told = Fault(finding.outcome.code or "", "\n".join(lines), "", finding.outcome.mismatches)
    fault = told if lines else finding.fault  # such as a stream that stalls
    pattern = Pattern(mistake.sentence, count, advice)
    return replace(finding, fault=fault, pattern=pattern, diagnosis=mistake.diagnosis)


class _Evidence:
    """What the server made of each item that was sent alone."""

    def __init__(self, requests: Sequence[ServiceExpectation]) -> None:
        self._first = first = requests[0]
        self.task, self.service, self.bound = first.task, first.service, first.bound
        self.alone = [own.seen[0] for own in requests if own.seen and len(own.seen) == 1]
        self._by_item = {repr(seen.item): seen for seen in self.alone}
        self.wrong = [seen for seen in self.alone if not seen.is_right]
        self._rivals = self._convincing()
        plain = [
            seen for seen in self.alone if not (seen.expected.suspects or seen.expected.may_refuse)
        ]
        right = sum(seen.is_right for seen in plain)
        self._plain_passes = bool(right) and right >= self.task.plain_share * len(plain)
        self._causes = {repr(seen.item): self._of_item(seen) for seen in self.wrong}

    def _is_rivals(self, seen: Observation, name: str) -> bool:
        answer = seen.expected.rivals.get(name) or seen.expected.right
        return self.task.likeness(self.service, answer, seen.got, self.bound) <= _NEAR

    def _convincing(self) -> list[str]:
        """The rivals that foretell most replies where they differ, the most telling first."""
        hits = Counter[str]()
        for name, mistake in self.service.rivals.items():
            tried = [seen for seen in self.alone if seen.expected.rivals.get(name)]
            # A bare label fits most rivals, and speaks only for one that would change it.
            tried = [
                seen
                for seen in tried
                if seen.got.numbers or not (seen.is_right and self._is_rivals(seen, name))
            ]
            fitting = [seen for seen in tried if self._is_rivals(seen, name)]
            # One that only the right answer's neighbours fit, such as a second cut, shows nothing.
            shown = sum(not seen.is_right and not self._is_rivals(seen, "") for seen in fitting)
            if mistake.diagnosis and shown and len(fitting) >= _CONVINCING * len(tried):
                hits[name] = shown
        return self._closest_first([name for name, _ in hits.most_common()])

    def _closest_first(self, names: list[str]) -> list[str]:
        """Within a wide bound several fit, and the one that was tried most is not the likeliest."""
        gaps = {
            name: {
                at: self.task.likeness(self.service, answer, seen.got, self.bound)
                for at, seen in enumerate(self.wrong)
                if (answer := seen.expected.rivals.get(name))
            }
            for name in names
        }

        def is_closer(one: dict[int, float], other: dict[int, float]) -> bool:
            shared = one.keys() & other.keys()
            return sum(2 * one[at] + _EXACT for at in shared) < sum(other[at] for at in shared)

        return sorted(names, key=lambda n: sum(is_closer(own, gaps[n]) for own in gaps.values()))

    def _of_item(self, seen: Observation) -> Mistake | None:
        rivals = seen.expected.rivals
        for name in self._rivals:
            if rivals.get(name) and self._is_rivals(seen, name):
                return self.service.rivals[name]
        if self.service.task == "generate":
            known = [self.service.rivals[name] for name in self._rivals]
            if is_only_coarse(self.wrong, self.service.bounds["int8"]):
                return _PRECISION
            return cause_of_text(seen, self.alone, self.bound, known)
        own = self.task.mistake(self.service, seen.expected.right, seen.got, self.bound)
        # Another activation would spoil most answers. A few may fit it by chance.
        if own and (own.diagnosis != "activation" or 2 * len(self.wrong) > len(self.alone)):
            return own
        if not self._plain_passes:
            # What spoils every item spoils those too that it was not tried on.
            untried = (name for name in self._rivals if name not in rivals or rivals[name])
            if name := next(untried, ""):
                return self.service.rivals[name]
            if spared := self._spared():  # which coarse arithmetic would not spare
                return self._by_those_spared(spared)
            return _PRECISION if self._is_only_coarse() else None
        suspects = seen.expected.suspects
        if self.service.takes == "row" and any(not s.expected.may_refuse for s in self.wrong):
            return None  # any other cell of the row may be to blame
        if suspects == "truncation" or (seen.expected.may_refuse and seen.expected.size > 8):
            return self._cut()
        return Mistake(suspects, _SUSPECTED[suspects]) if suspects in _SUSPECTED else None

    def _spared(self) -> set[Diagnosis]:
        """The mistakes whose immune items all pass."""
        immune = {seen.expected.immune_to for seen in self.alone}
        return {kind for kind in immune - {s.expected.immune_to for s in self.wrong} if kind}

    def _by_those_spared(self, spared: set[Diagnosis]) -> Mistake | None:
        if len(spared) > 1 or len(self.wrong) < _CONVINCING * len(self.alone):
            return None
        return Mistake(kind := next(iter(spared)), _SPARED[kind])

    def _is_only_coarse(self) -> bool:
        bound = min(self.service.bounds["int8"], _PRECISION_BOUNDS * self.service.bounds["float16"])
        near = [
            self.task.gap(self.service, s.expected.right, s.got, bound) <= 1 for s in self.wrong
        ]
        return sum(near) >= _CONVINCING * len(near)

    def _cut(self) -> Mistake | None:
        """If the long texts fail from some length on, and every shorter one passes."""
        long = [seen for seen in self.alone if seen.expected.suspects == "truncation"]
        first = min((seen.expected.size for seen in long if not seen.is_right), default=None)
        if first is None or any(seen.is_right and seen.expected.size > first for seen in long):
            return None
        last = max(s.expected.size for s in self.alone if s.is_right and s.expected.size < first)
        where = f"somewhere between {last} and {first} tokens"
        return Mistake("truncation", f"{_SUSPECTED['truncation']}, {where}")

    def cause_of(self, finding: Finding, own: ServiceExpectation) -> Mistake | None:
        alone = [self._by_item.get(repr(item)) for item in own.case.sample]
        if own.exchange.encoding == STREAM and alone[0] and alone[0].is_right:
            return _STREAM
        if not finding.outcome.mismatches:
            return None
        causes = Counter(
            self._causes.get(repr(seen.item)) for seen in alone if seen and not seen.is_right
        )
        if causes or not all(alone):
            return causes.most_common(1)[0][0] if causes else None
        if len(alone) == 1:  # and right in the usual encoding
            return None
        return self._of_batch(finding, own)

    def _of_batch(self, finding: Finding, own: ServiceExpectation) -> Mistake | None:
        """Each of its items is right alone."""
        if finding.outcome.code != "value-mismatch" or not own.seen:
            return {"wrong-order": _ORDER, "shape-mismatch": _COUNT}.get(finding.outcome.code or "")
        wrong = [seen for seen in own.seen if not seen.is_right]

        def is_anothers(seen: Observation) -> bool:
            rights = (other.expected.right for other in own.seen or ())
            return any(
                self.task.gap(self.service, right, seen.got, self.bound) <= 1 for right in rights
            )

        if all(map(is_anothers, wrong)):
            return _ORDER
        if all(seen.expected.suspects == "missing-values" for seen in wrong):
            return Mistake("missing-values", "The server fills a gap from the batch's other rows")
        longest = max(seen.expected.size for seen in own.seen)
        return _PADDING if all(seen.expected.size < longest for seen in wrong) else None
