"""Checks a reply that the user's own client fetched."""

import json
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fixturegen.checks.calls import expectation_of, mismatch_fault
from fixturegen.config.load import find_config
from fixturegen.config.lookup import Config
from fixturegen.core.errors import suggestion
from fixturegen.core.structs import replace
from fixturegen.core.tolerance import Mismatch
from fixturegen.protocols import NAMES, protocol_named
from fixturegen.protocols.base import Target
from fixturegen.protocols.encoded import encoded
from fixturegen.protocols.expectation import BaseExpectation, Headers
from fixturegen.protocols.services.base import is_service, service_of
from fixturegen.protocols.services.standard import OWN, apis_for
from fixturegen.protocols.stored import idle_outputs, stored_case
from fixturegen.store.fixtures import Fixture, manifest_of, record_of, siblings
from fixturegen.tensors.arrays import from_array

_Bytes = bytes | bytearray | memoryview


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

    For a service's fixture, it is a reply's bytes or its parsed JSON, and `format` names the API.
    """
    __tracebackhide__ = True
    rules = find_config(config) if config else Config()
    judge = _of_service if is_service(fixture) else _of_graph
    expected, kind, compare = judge(fixture, response, format, headers, rules)
    _warn_of_idle_rules(rules, fixture)
    try:
        mismatches = compare()
    except ValueError as error:
        problem = f"the response cannot be read as {kind}: {error}"
        raise AssertionError(f"{fixture.id}  [invalid-reply]\n{problem}") from None
    if mismatches:
        fault = mismatch_fault(expected, mismatches)
        lines = f"{fixture.id}  [{fault.code}]", record_of(fixture).purpose, str(fault)
        raise AssertionError("\n".join(filter(None, lines)))


class _Judging(NamedTuple):
    expected: BaseExpectation
    kind: str
    """What the response is read as."""
    compare: Callable[[], tuple[Mismatch, ...]]


def _of_service(
    fixture: Fixture, response: Any, format: str | None, headers: Headers | None, rules: Config
) -> _Judging:
    sent = next(each for each in fixture.exchanges if each.response)
    names = [*(protocol.name for protocol, _ in apis_for(service_of(fixture))), OWN.name]
    if (format := format or sent.format) not in names:
        raise ValueError(f'{fixture.id} has no format "{format}". {suggestion(format, names)}')
    if not isinstance(response, _Bytes):
        response = json.dumps(response, default=_as_list).encode()
    expected = expectation_of(fixture, replace(sent, format=format), rules)
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    compare = partial(expected.mismatches, bytes(response), sent.encoding, lowered)
    return _Judging(expected, format, compare)


def _as_list(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"a service's response is bytes or JSON, not {type(value).__name__}")
    return value.tolist()


def _of_graph(
    fixture: Fixture, response: Any, format: str | None, headers: Headers | None, rules: Config
) -> _Judging:
    stored = list(dict.fromkeys(sent.format for sent in fixture.exchanges))
    if message := getattr(getattr(response, "DESCRIPTOR", None), "name", None):
        for name in NAMES:  # by its last part, as users' modules differ in the package
            if protocol_named(name).messages.get("response", "").endswith(f".{message}"):
                response, format, headers = response.SerializeToString(), name, None
    is_bytes = isinstance(response, _Bytes)
    if not is_bytes and not isinstance(response, Mapping):
        kind = type(response).__name__
        raise TypeError(f"a response is arrays by name, a protobuf reply or bytes, not {kind}")
    if format is None and is_bytes and len(stored) > 1:
        raise ValueError(f"{fixture.id} has several formats: give `format`, one of {stored}")
    format = format or stored[0]
    if format not in NAMES or not (format in stored or protocol_named(format).carries_tensors):
        raise ValueError(f'{fixture.id} has no format "{format}". {suggestion(format, stored)}')
    protocol = protocol_named(format)
    if format not in stored:
        target = Target(manifest_of(fixture).served_as)
        fixture = encoded(fixture, partial(stored_case, fixture), protocol, target)
    sent = next(each for each in fixture.exchanges if each.response and each.format == format)
    expected = protocol.expectation(fixture, sent, rules)
    if not is_bytes:
        return _Judging(
            expected,
            "arrays",
            lambda: expected.compare({name: from_array(own) for name, own in response.items()}),
        )
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    encoding = sent.encoding if headers is None else protocol.reply_encoding(lowered, sent.encoding)
    compare = partial(expected.mismatches, bytes(response), encoding, lowered)
    return _Judging(expected, f"{format} {encoding}", compare)


def _warn_of_idle_rules(config: Config, fixture: Fixture) -> None:
    """Only of rules that name this model: a glob's `output` may be another model's."""
    cases = siblings(fixture) if config.rules.tolerance else []
    for match, text in idle_outputs(config, cases):
        if f"{match}/".startswith(f"{fixture.model}/"):
            warnings.warn(text, stacklevel=3)
