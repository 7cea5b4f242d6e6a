"""Decides whether a reply is the stored response."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from copy import copy

from fixturegen.config.lookup import Config, adjusted
from fixturegen.core.case import Exchange, TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import DEFAULT_PRECISION, PRECISIONS, Mismatch, Precision, Tolerance
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.store.manifest import SUITE
from fixturegen.tensors.compare import compare_all
from fixturegen.tensors.noise import at_precision
from fixturegen.transport.base import Reply
from fixturegen.transport.refusals import stated_rows

Headers = Mapping[str, str]


class Decoder(typing.Protocol):
    """What judging needs of a protocol."""

    def decode_response(self, data: bytes, encoding: str, headers: Headers) -> Tensors: ...

    def stored_case(self, fixture: Fixture) -> TensorCase: ...


class BaseExpectation(ABC):
    """What a reply to one request must be."""

    fixture: Fixture
    exchange: Exchange
    remedy = ""
    """For a mismatch, if the usual one does not fit."""

    @abstractmethod
    def mismatches(self, data: bytes, encoding: str, headers: Headers) -> tuple[Mismatch, ...]:
        """Raise ValueError for a reply that cannot be read."""

    @abstractmethod
    def finest_precision(self, data: bytes, encoding: str, headers: Headers) -> Precision | None:
        """The finest at which a reply passes, whichever is in force, or None if none will do."""

    @property
    def names(self) -> Collection[str]:
        """Those of the outputs, of which a reply of the model has at least one."""
        return ("answers",)

    @property
    def notes(self) -> tuple[str, ...]:
        """Harmless ways in which the replies so far differed."""
        return ()

    def excuse(self, reply: Reply) -> str | None:
        """A note, if a healthy server may refuse the request in this way."""
        return None


class Expectation(BaseExpectation):
    """A stored response, under the manifest's tolerance as the config adjusts it."""

    precision: Precision | None = None
    """In place of each output's own."""

    def __init__(self, format: Decoder, fixture: Fixture, exchange: Exchange, config: Config):
        self.format, self.fixture, self.exchange = format, fixture, exchange
        name, stored = exchange.response or "", record_of(fixture).tolerance
        data = fixture.read(name)
        rules = config.tolerance_rules(fixture.model, fixture.case)
        try:
            self.outputs = self.decode(data, exchange.encoding, exchange.response_headers)
            self._stored, self._rules = stored, rules
            self.tolerances = self._in_force()
            masked = any(tolerance.mask for tolerance in self.tolerances.values())
            self._inputs = format.stored_case(fixture).sample if masked else {}
        except (ValueError, KeyError) as error:
            problem = f"{fixture.path / name} does not fit its manifest: {error}"
            raise Fault("invalid-manifest", problem, "Run `fixturegen build` again") from error

    @property
    def names(self) -> Collection[str]:
        return self.outputs.keys()

    def excuse(self, reply: Reply) -> str | None:
        """A suite's batch may be past the server's limit. The user's own data must be taken."""
        limit, suite = stated_rows(reply), manifest_of(self.fixture).groups.get(SUITE)
        if not (limit and suite and self.fixture.case in suite.cases):
            return None
        inputs = self.format.stored_case(self.fixture).sample.values()
        rows = min((tensor.shape[0] for tensor in inputs if tensor.shape), default=0)
        return f"the server declines {rows} rows: {reply.refusal}" if rows > limit else None

    def _in_force(self) -> dict[str, Tolerance]:
        return {name: self.tolerance_of(name, tensor) for name, tensor in self.outputs.items()}

    def ruled(self, name: str, tolerance: Tolerance, expected: Tensor) -> Tolerance:
        return adjusted(tolerance, self._rules, name, expected.type)

    def tolerance_of(self, name: str, expected: Tensor) -> Tolerance:
        """The stored one at the precision in force, and then under the rules."""
        stored = self._stored[name]
        precision = self.precision or self.ruled(name, stored, expected).precision
        limit = at_precision(stored, expected, precision or DEFAULT_PRECISION)
        return self.ruled(name, limit, expected)

    def at(self, precision: Precision) -> "Expectation":
        """The same with every output held to one precision."""
        other = copy(self)
        other.precision = precision
        other.tolerances = other._in_force()
        return other

    def finest_precision(self, data: bytes, encoding: str, headers: Headers) -> Precision | None:
        passing = (p for p in PRECISIONS if not self.at(p).mismatches(data, encoding, headers))
        return next(passing, None)

    def decode(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        return self.format.decode_response(data, encoding, headers)

    def precision_advice(self, data: bytes, encoding: str, headers: Headers) -> str:
        """For a reply that fails: the rule under which it would pass, if there is one."""
        precision = self.finest_precision(data, encoding, headers)
        if precision in (None, PRECISIONS[0]):
            return ""
        return (
            f"The reply is as close as {precision} arithmetic gets. If the server is meant to use "
            f'that, precision = "{precision}" in a [[tolerance]] rule would pass'
        )

    def mismatches(self, data: bytes, encoding: str, headers: Headers) -> tuple[Mismatch, ...]:
        return self.compare(self.decode(data, encoding, headers))

    def compare(self, actual: Tensors) -> tuple[Mismatch, ...]:
        # OpenVINO Model Server sends every output, whichever were asked for.
        unasked = {
            p.name for p in manifest_of(self.fixture).signature.outputs
        } - self.outputs.keys()
        actual = {name: tensor for name, tensor in actual.items() if name not in unasked}
        found = compare_all(self.outputs, actual, self.tolerances, self._inputs)
        wrong = [mismatch.tensor for mismatch in found if mismatch.tensor in actual]
        return tuple(self._with_hint(mismatch, actual, wrong) for mismatch in found)

    def _with_hint(self, mismatch: Mismatch, actual: Tensors, wrong: list[str]) -> Mismatch:
        """Outputs that are swapped or misnamed would otherwise look like a numerical fault."""
        name = mismatch.tensor
        if name not in self.outputs or self.tolerances[name].compare != "values":
            return mismatch
        for other in wrong[:16]:
            pair = {name: self.outputs[name]}, {name: actual[other]}
            if other != name and not compare_all(*pair, self.tolerances, self._inputs):
                hint = f'; its values came under the name "{other}"'
                return replace(mismatch, message=mismatch.message + hint)
        return mismatch
