"""Reads a fixture's tensors back from its JSON files."""

from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import Fault
from fixturegen.protocols import protocol_named
from fixturegen.protocols.json.documents import parse
from fixturegen.protocols.json.fields import fields_of
from fixturegen.protocols.json.layout import REQUEST, RESPONSE, UNSENT, layout_of
from fixturegen.protocols.json.slots import read_all
from fixturegen.store.fixtures import Fixture, record_of


def stored_case(fixture: Fixture) -> TensorCase:
    """It lacks the outputs that the rule left out."""
    layout = layout_of(fixture)
    try:
        request = parse(fixture.read(REQUEST))
        if not layout.outputs:  # a recording
            reply = parse(fixture.read(RESPONSE))
            return Case(fields_of(request, {}), fields_of(reply, layout.marks))
        inputs = dict(read_all(request, layout.inputs))
        if UNSENT in record_of(fixture).files:
            inputs |= protocol_named("ort").decode_request(fixture.read(UNSENT), "pb", {}).inputs
        return Case(inputs, read_all(parse(fixture.read(RESPONSE)), layout.outputs))
    except ValueError as error:
        problem = f"the JSON files of {fixture.id} do not fit its manifest: {error}"
        raise Fault("invalid-manifest", problem, "Build or record it again") from error
