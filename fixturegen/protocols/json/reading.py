"""Reads a fixture's tensors back from its JSON files."""

from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import Tensors
from fixturegen.protocols import protocol_named
from fixturegen.protocols.json.documents import parse
from fixturegen.protocols.json.fields import fields_of
from fixturegen.protocols.json.layout import REQUEST, RESPONSE, UNSENT, JsonLayout, layout_of
from fixturegen.protocols.json.slots import read_all
from fixturegen.store.fixtures import Fixture, record_of


def stored_case(fixture: Fixture) -> TensorCase:
    """It lacks the outputs that the rule left out."""
    layout = layout_of(fixture)
    try:
        inputs = dict(request_tensors(fixture.read(REQUEST), layout))
        if UNSENT in record_of(fixture).files:
            inputs |= protocol_named("ort").decode_request(fixture.read(UNSENT), "pb", {}).inputs
        return Case(inputs, response_tensors(fixture.read(RESPONSE), layout))
    except ValueError as error:
        problem = f"the JSON files of {fixture.id} do not fit its manifest: {error}"
        raise Fault("invalid-manifest", problem, "Build or record it again") from error


def request_tensors(data: bytes, layout: JsonLayout) -> Tensors:
    return read_all(parse(data), layout.inputs) if layout.outputs else fields_of(parse(data), {})


def response_tensors(data: bytes, layout: JsonLayout) -> Tensors:
    if layout.outputs:
        return read_all(parse(data), layout.outputs)
    return fields_of(parse(data), layout.marks)
