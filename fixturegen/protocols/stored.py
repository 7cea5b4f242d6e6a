"""Reads a fixture's tensors back, and shows a built tree as a server sees it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby

import xxhash

from fixturegen.config.lookup import Config
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.patterns import matches, selected
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.core.wording import first_few
from fixturegen.protocols import DEFAULT, NAMES, protocol_named
from fixturegen.protocols.v2_tensors import raw_pieces
from fixturegen.store.fixtures import Fixture, manifest_of, record_of, survey
from fixturegen.tensors.spans import whole


def stored_case(fixture: Fixture, preferred: str | None = None) -> TensorCase:
    """As the files of this format hold it, if they were built, and else those of its first."""
    built = [exchange.format for exchange in fixture.exchanges if exchange.response]
    try:
        name = preferred if preferred and preferred in built else built[0]
        return protocol_named(name).stored_case(fixture)
    except (ValueError, IndexError) as error:
        problem = f"{fixture.path} holds no request and response that can be read: {error}"
        raise Fault("invalid-fixture", problem, "Run `fixturegen build` again") from error


def digest(tensors: Tensors, earlier: bytes = b"", last: bool = False) -> bytes:
    """Equal for equal names, types, shapes and bits, whatever their order and encoding.

    In a sequence, `earlier` is the digest of the request before.
    """
    state = xxhash.xxh3_128(bytes([last]) + earlier)
    for name, tensor in sorted(tensors.items()):
        state.update(ascii((name, str(tensor))).encode())
        for piece in raw_pieces(tensor):
            state.update(whole(piece))
    return state.digest()


class StoredModel:
    """A model's fixtures in one format. It keeps no tensors, so a tree may outgrow memory."""

    def __init__(self, fixtures: Sequence[Fixture], format_name: str) -> None:
        self.fixtures, self.format_name = fixtures, format_name
        self.manifest, self.folder = manifest_of(fixtures[0]), fixtures[0].path.parent
        self.id, self.served_as = self.manifest.model, self.manifest.served_as
        # A model without versions is version 1, as in a Triton repository.
        self.version = self.served_as.version or "1"
        self.keeps_state = any(record.turn for record in self.manifest.cases.values())

    def case(self, fixture: Fixture) -> TensorCase:
        return stored_case(fixture, self.format_name)

    def wanted(self, asked: Sequence[str]) -> Sequence[str]:
        return asked or [port.name for port in self.signature.outputs]

    @cached_property
    def by_inputs(self) -> dict[bytes, Fixture]:
        """By their digest. A sequence ends where a request is missing."""
        found: dict[bytes, Fixture] = {}
        digests: dict[tuple[str, int], bytes] = {}
        for fixture in self.in_order():
            inputs, turn = self.case(fixture).sample, record_of(fixture).turn
            if not turn:
                found.setdefault(digest(inputs), fixture)
            elif (earlier := digests.get((turn.sequence, turn.index - 1), b"")) or not turn.index:
                key = digests[turn.sequence, turn.index] = digest(inputs, earlier, turn.last)
                found.setdefault(key, fixture)
        return found

    def in_order(self) -> list[Fixture]:
        """With each sequence's fixtures together, from its first."""

        def place(fixture: Fixture) -> tuple[str, int]:
            return (turn.sequence, turn.index) if (turn := record_of(fixture).turn) else ("", 0)

        return sorted(self.fixtures, key=place)

    def outdated(self) -> str | None:
        """Names the cases that are of an earlier model, as `build --only` can leave them."""
        own = set(self.manifest.sources.values())
        cases = [f.case for f in self.fixtures if not own <= set(record_of(f).sources.values())]
        listed = first_few(cases, 5)
        return f"{self.id} has cases that were built before it changed: {listed}" if cases else None

    @cached_property
    def lifted(self) -> set[str]:
        """The scalars that travel as [1], since the tree was built with --scalars-as-1d."""
        declared = self.manifest.signature
        ports = (*declared.inputs, *declared.overridable, *declared.outputs)
        scalars = {port.name for port in ports if port.shape == ()}
        return scalars and scalars & {
            name
            for case in map(self.case, self.fixtures)
            for name, tensor in (*case.sample.items(), *case.answer.items())
            if tensor.shape == (1,)
        }

    @cached_property
    def signature(self) -> Signature:
        """Of the tensors as they travel."""

        def sent(ports: Iterable[Port]) -> tuple[Port, ...]:
            return tuple(replace(p, shape=(1,)) if p.name in self.lifted else p for p in ports)

        own = self.manifest.signature
        sides = sent(own.inputs), sent(own.tensor_outputs), sent(own.overridable)
        return Signature(*sides, own.max_batch_size)


def stored_models(fixtures: Iterable[Fixture], format_name: str) -> list[StoredModel]:
    folders = groupby(fixtures, lambda fixture: fixture.path.parent)
    return [StoredModel(list(cases), format_name) for _, cases in folders]


def opened(out: str, only: Iterable[str] = ()) -> tuple[list[Fixture], list[str]]:
    """The selected fixtures, and warnings of what is left out or in doubt."""
    found, only = survey(out), tuple(only)
    fixtures = [f for f in found.fixtures if selected(only, f.model, f.case)]
    warnings = [
        f'--only "{pattern}" matches nothing'
        for pattern in only
        if not any(matches(pattern, f.model, f.case) for f in fixtures)
    ]
    warnings += [f"{path} is left out, as no manifest lists it" for path in found.strays]
    warnings += [f"{path} is left out, as it is a broken link" for path in found.broken_links]
    return fixtures, [*warnings, *doubts(fixtures)]


def doubts(fixtures: Iterable[Fixture]) -> Iterator[str]:
    for model in stored_models(fixtures, DEFAULT):
        if not model.manifest.intact:
            yield f"the manifest in {model.folder} was edited, or comes from another release"
        elif problem := model.outdated():
            yield problem


def idle_outputs(config: Config, fixtures: Sequence[Fixture]) -> Iterator[tuple[str, str]]:
    """The `match` of each such rule, and a warning. One that matches no case is passed over."""
    for number, rule in enumerate(config.rules.tolerance, 1):
        if not (output := rule.output):
            continue
        matched = [f for f in fixtures if matches(rule.match, f.model, f.case)]
        if matched and not any(_has(fixture, output) for fixture in matched):
            names = {name: None for fixture in matched for name in record_of(fixture).outputs}
            label = config.label("tolerance", number, rule)
            problem = f'does nothing: no case has the output "{output}"'
            yield rule.match, f"{label} {problem}. {suggestion(output, names)}"


def _has(fixture: Fixture, output: str) -> bool:
    formats = [protocol_named(sent.format) for sent in fixture.exchanges if sent.format in NAMES]
    return any(f.covers(output, name) for f in formats for name in record_of(fixture).outputs)
