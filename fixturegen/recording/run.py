"""One run of `fixturegen record`."""

import os
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, unquote, urlsplit

from fixturegen.clients.address import Address, address_of
from fixturegen.clients.connection import MAX_SECONDS, Connection, invalid, require_range
from fixturegen.config.load import find_config
from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.outcome import Report
from fixturegen.core.signature import Signature
from fixturegen.formats import json, v2
from fixturegen.formats.json.layout import exchange_at
from fixturegen.recording.asking import ROUNDS
from fixturegen.recording.bodies import read_bodies
from fixturegen.recording.link import Link
from fixturegen.recording.of_json import JsonRecorder
from fixturegen.recording.shelf import Shelf, is_usable_id
from fixturegen.report.console import Console
from fixturegen.store.tree import Tree


@dataclass(frozen=True)
class Order:
    """What is to be recorded."""

    connection: Connection
    out: str
    requests: str | None = None
    name: str | None = None
    only: tuple[str, ...] = ()
    thorough: bool = False
    config: str | None = None
    wait: float = 0

    def __post_init__(self) -> None:
        require_range("wait", self.wait, 0, MAX_SECONDS)
        if self.requests is None and self.name is not None:
            raise invalid("--name needs --requests", "Choose among a server's models with --only")
        if self.requests is not None and (self.only or self.thorough):
            flag = "--only" if self.only else "--thorough"
            raise invalid(f"{flag} does not go with --requests", "Leave one of them out")
        if not self.out or (os.path.exists(self.out) and not os.path.isdir(self.out)):
            raise invalid(f'OUT is "{self.out}", which is no folder', "Give a folder as OUT")


def run(order: Order, console: Console) -> Report:
    address, config = address_of(order.connection), find_config(order.config)
    if order.requests is not None:
        return _from_bodies(order, order.requests, address, config, console)
    return _from_metadata(order, address, config, console)


def _from_metadata(order: Order, address: Address, config: Config, console: Console) -> Report:
    from fixturegen.recording.of_models import ServerRecorder, root_and_model

    root, named = root_and_model(address)
    if named and order.only:
        raise invalid("the URL names a model, and so does --only", "Give the server's root")
    if order.thorough:
        config = replace(config, build=replace(config.build, thorough=True))
    with closing(Link(root)) as link:
        link.wait(order.wait, v2.FORMAT.server_ready(root.is_grpc))
        return ServerRecorder(link, Tree(order.out), config, console).record(order.only, named)


def _from_bodies(
    order: Order, file: str, address: Address, config: Config, console: Console
) -> Report:
    if address.is_grpc:
        raise invalid("--requests holds JSON, which gRPC does not carry", "Give the HTTP URL")
    typed = urlsplit(order.connection.url)
    # With its last slash, to which a server may answer otherwise.
    path = quote(typed.path or "/", safe="/%!$&'()*+,;=:@")
    model_id = _model_id(path, order.name)
    bodies, tree = read_bodies(file), Tree(order.out)
    with closing(Link(replace(address, prefix=""))) as link:
        recorder = JsonRecorder(link, path, model_id, config)
        first, ready = next(iter(bodies.values())), {"ready": recorder.ready}
        is_loading = partial(link.is_loading, path, first.data, exchange_at(path).headers)
        link.wait(order.wait, json.FORMAT.server_ready(False, ready), is_loading)
        with tree.locked():
            shelf = Shelf(tree, model_id)
            if order.name is None:
                _require_same_path(shelf, path)
            console.start(ROUNDS)
            results = recorder.record(bodies, lambda: console.step(model_id))
            outcomes = shelf.store(ServedName(model_id), Signature((), ()), results)
    if typed.query:
        recorder.warnings.append("the URL's query is not stored: add it to the URL of each replay")
    return Report(tuple(outcomes), (*recorder.warnings, *shelf.warnings))


def _model_id(path: str, name: str | None) -> str:
    model_id = unquote(path.rstrip("/").rpartition("/")[2]) if name is None else name
    if not is_usable_id(model_id):
        problem = "the URL's path gives no name" if name is None else "--name is no name"
        remedy = "Give a --name without a backslash, in which no part is empty or starts with a dot"
        raise UsageError("invalid-name", f'{problem} for a folder: "{model_id}"', remedy)
    return model_id


def _require_same_path(shelf: Shelf, path: str) -> None:
    """Many URLs end in /predict, and one's recording must not replace another's unasked."""
    cases = shelf.earlier.cases.values() if shelf.earlier else ()
    for other in {sent.http_path for case in cases for sent in case.exchanges} - {path, None}:
        problem = f'OUT has a recording of {other} under the name "{shelf.id}"'
        raise Fault("name-clash", problem, "Give another --name, or that one to replace it")
