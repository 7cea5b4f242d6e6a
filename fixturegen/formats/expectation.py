"""Decides whether a reply is the stored response."""

from fixturegen.config.lookup import Config, adjusted
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.core.tensor import Tensors
from fixturegen.formats.base import Format, Headers
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.tensors.compare import compare_all


class Expectation:
    """A stored response, under the manifest's tolerance as the config adjusts it."""

    remedy = ""
    """For a mismatch, if the usual one does not fit."""

    def __init__(self, format: Format, fixture: Fixture, exchange: Exchange, config: Config):
        self.format, self.fixture, self.exchange = format, fixture, exchange
        name, stored = exchange.response or "", record_of(fixture).tolerance
        data = fixture.read(name)
        rules = config.tolerance_rules(fixture.model, fixture.case)
        try:
            self.outputs = self.decode(data, exchange.encoding, exchange.response_headers)
            self.tolerances = {
                output: adjusted(stored[output], rules, output, tensor.type)
                for output, tensor in self.outputs.items()
            }
            masked = any(tolerance.mask for tolerance in self.tolerances.values())
            self._inputs = format.stored_case(fixture).inputs if masked else {}
        except (ValueError, KeyError) as error:
            problem = f"{fixture.path / name} does not fit its manifest: {error}"
            raise Fault("invalid-manifest", problem, "Run `fixturegen build` again") from error

    def decode(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        return self.format.decode_response(data, encoding, headers)

    def mismatches(self, data: bytes, encoding: str, headers: Headers) -> tuple[Mismatch, ...]:
        """Raise ValueError for a reply that cannot be read."""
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
