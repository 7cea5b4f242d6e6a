"""Checks a reply that the user's own client fetched."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from fixturegen.checks.calls import mismatch_fault
from fixturegen.config.load import find_config
from fixturegen.config.lookup import Config
from fixturegen.core.errors import suggestion
from fixturegen.protocols import NAMES, protocol_named
from fixturegen.protocols.base import Target
from fixturegen.protocols.encoded import encoded
from fixturegen.protocols.stored import idle_outputs, stored_case
from fixturegen.store.fixtures import Fixture, manifest_of, record_of, siblings
from fixturegen.tensors.arrays import from_array


def assert_response(
    fixture: Fixture,
    response: Any,
    *,
    format: str | None = None,
    headers: Mapping[str, str] | None = None,
    config: str | os.PathLike[str] | None = None,
) -> None:
    """Raise AssertionError unless `response` holds the fixture's outputs, within its tolerance.

    `response` is a mapping of output names to arrays, a PredictResponse or ModelInferResponse, or
    a reply's bytes. Bytes are protobuf, unless the HTTP reply's `headers` are given and say
    otherwise, and need `format` if the fixture has several. `config` adds [[tolerance]] rules.
    """
    __tracebackhide__ = True
    stored = list(dict.fromkeys(sent.format for sent in fixture.exchanges))
    if message := getattr(getattr(response, "DESCRIPTOR", None), "name", None):
        for name in NAMES:  # by its last part, as users' modules differ in the package
            if protocol_named(name).messages.get("response", "").endswith(f".{message}"):
                response, format, headers = response.SerializeToString(), name, None
    is_bytes = isinstance(response, bytes | bytearray | memoryview)
    if not is_bytes and not isinstance(response, Mapping):
        kind = type(response).__name__
        raise TypeError(f"a response is arrays by name, a protobuf reply or bytes, not {kind}")
    if format is None and is_bytes and len(stored) > 1:
        raise ValueError(f"{fixture.id} has several formats: give `format`, one of {stored}")
    format = format or stored[0]
    if format not in NAMES or not (format in stored or protocol_named(format).carries_tensors):
        raise ValueError(f'{fixture.id} has no format "{format}". {suggestion(format, stored)}')
    if format not in stored:
        target = Target(manifest_of(fixture).served_as)
        in_format = encoded(fixture, partial(stored_case, fixture), protocol_named(format), target)
    else:
        in_format = fixture
    sent = next(each for each in in_format.exchanges if each.response and each.format == format)
    rules = find_config(config) if config else Config()
    _warn_of_idle_rules(rules, fixture)
    expected = protocol_named(format).expectation(in_format, sent, rules)
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    encoding = sent.encoding
    if headers is not None:
        encoding = expected.format.reply_encoding(lowered, encoding)
    try:
        if is_bytes:
            mismatches = expected.mismatches(bytes(response), encoding, lowered)
        else:
            mismatches = expected.compare({k: from_array(array) for k, array in response.items()})
    except ValueError as error:
        kind = f"{format} {encoding}" if is_bytes else "arrays"
        problem = f"the response cannot be read as {kind}: {error}"
        raise AssertionError(f"{fixture.id}  [invalid-reply]\n{problem}") from None
    if mismatches:
        fault = mismatch_fault(expected, mismatches)
        lines = f"{fixture.id}  [{fault.code}]", record_of(fixture).purpose, str(fault)
        raise AssertionError("\n".join(filter(None, lines)))


def _warn_of_idle_rules(config: Config, fixture: Fixture) -> None:
    """Only of rules that name this model: a glob's `output` may be another model's."""
    cases = siblings(fixture) if config.rules.tolerance else []
    for match, text in idle_outputs(config, cases):
        if f"{match}/".startswith(f"{fixture.model}/"):
            warnings.warn(text, stacklevel=3)
