"""Decides whether a reply is the stored response."""

from collections.abc import Mapping

from fixturegen.config.lookup import Config, adjusted
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.core.tensor import Tensors
from fixturegen.formats import NAMES, format_named
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.tensors.compare import compare_all


class Expectation:
    """A stored response, under the manifest's tolerance as the config adjusts it."""

    def __init__(self, fixture: Fixture, exchange: Exchange, config: Config) -> None:
        if exchange.format not in NAMES:
            problem = f'{fixture.id} is in the format "{exchange.format}", which is unknown'
            raise Fault("newer-format", problem, "Upgrade fixturegen, or choose with --format")
        self._codec = format_named(exchange.format)
        name, stored = exchange.response or "", record_of(fixture).tolerance
        data = fixture.read(name)
        self.stored_bytes = len(data)
        rules = config.tolerance_rules(fixture.model, fixture.case)
        try:
            self._outputs = self.decode(data, exchange.encoding, exchange.response_headers)
            self._tolerances = {
                output: adjusted(stored[output], rules, output, tensor.type)
                for output, tensor in self._outputs.items()
            }
        except (ValueError, KeyError) as error:
            problem = f"{fixture.path / name} does not fit its manifest: {error}"
            raise Fault("invalid-manifest", problem, "Run `fixturegen build` again") from error

    def decode(self, data: bytes, encoding: str, headers: Mapping[str, str]) -> Tensors:
        return self._codec.decode_response(data, encoding, headers)

    def mismatches(self, actual: Tensors) -> tuple[Mismatch, ...]:
        found = compare_all(self._outputs, actual, self._tolerances)
        wrong = [mismatch.tensor for mismatch in found if mismatch.tensor in actual]
        return tuple(self._with_hint(mismatch, actual, wrong) for mismatch in found)

    def _with_hint(self, mismatch: Mismatch, actual: Tensors, wrong: list[str]) -> Mismatch:
        """Outputs that are swapped or misnamed would otherwise look like a numerical fault."""
        name = mismatch.tensor
        if name not in self._outputs or self._tolerances[name].compare != "values":
            return mismatch
        for other in wrong[:16]:
            pair = {name: self._outputs[name]}, {name: actual[other]}
            if other != name and not compare_all(*pair, self._tolerances):
                hint = f'; its values came under the name "{other}"'
                return replace(mismatch, message=mismatch.message + hint)
        return mismatch


def encoding_of(format_name: str, headers: Mapping[str, str], default: str) -> str:
    """What a reply's headers, in lower case, say that it is. It need not be the request's."""
    if format_name == "v2":
        return "bin" if "inference-header-content-length" in headers else "json"
    media_type = headers.get("content-type", "").lower()
    if "json" in media_type:
        return "json"
    return "pb" if "protobuf" in media_type or "octet-stream" in media_type else default


def mismatch_fault(mismatches: tuple[Mismatch, ...]) -> Fault:
    remedy = "Check which model the server runs, and how it maps the outputs"
    if all(mismatch.code == "value-mismatch" for mismatch in mismatches):
        remedy += ". If the difference is harmless, add a [[tolerance]] rule"
    problem = "\n".join(mismatch.message for mismatch in mismatches[:20])
    if len(mismatches) > 20:
        problem += f"\n... and {len(mismatches) - 20:,} more outputs"
    return Fault(mismatches[0].code, problem, remedy, mismatches)
