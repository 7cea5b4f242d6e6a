"""Fixtures that lie in no file: a stored case in another protocol, or one made from its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fixturegen.core.case import Case, TensorCase
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.protocols.base import Encoded, Protocol, Target
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.store.hashing import stamp_of
from fixturegen.tensors.spans import whole


@dataclass(frozen=True)
class _EncodedFixture(Fixture):
    """It encodes a file whenever that is read, so that a tree may outgrow memory."""

    encode: Callable[[], Encoded] = field(repr=False, compare=False)
    output_bytes: int = field(repr=False, compare=False)

    def read(self, name: str) -> bytes:
        return b"".join(map(whole, self.encode().files[name]))


def encoded(
    source: Fixture,
    case: Callable[[], Case[Any, Any]],
    form: Protocol,
    target: Target,
    negative: bool = False,
) -> Fixture:
    """`source` with the files that a build would write for this case. May raise Unsupported."""
    manifest = manifest_of(source)

    def encode() -> Encoded:
        ordered = case() if target.service else _in_graph_order(case(), manifest.signature)
        return form.encode_all(ordered, manifest.signature if negative else None, target)

    files = encode()
    record = replace(
        record_of(source), exchanges=list(files.exchanges), layout={form.name: files.layout}
    )
    answer = case().answer
    sizes = (len(each.right.numbers) for each in answer)
    if not isinstance(answer, tuple):
        sizes = (len(tensor.data) + sum(map(len, tensor.strings)) for tensor in answer.values())
    own = replace(manifest, cases={source.case: record}, served_as=target.served_as)
    return _EncodedFixture(source.model, source.case, source.path, own, encode, sum(sizes))


def _in_graph_order(case: TensorCase, signature: Signature) -> TensorCase:
    """predict.proto stores its tensors by name, and a v2 server may take them by position."""

    def ordered(tensors: Tensors, ports: Sequence[Port]) -> Tensors:
        return {p.name: tensors[p.name] for p in ports if p.name in tensors} | {**tensors}

    sample = ordered(case.sample, signature.inputs + signature.overridable)
    return replace(case, sample=sample, answer=ordered(case.answer, signature.outputs))


def response_bytes(fixture: Fixture, name: str) -> int:
    if isinstance(fixture, _EncodedFixture):
        return fixture.output_bytes
    return stamp_of(str(fixture.path / name))[0]
