"""A model as lines of text."""

import os
from collections.abc import Iterator

import xxhash

from fixturegen.commands.inspect.values import quoted
from fixturegen.core.case import Case, ServedName
from fixturegen.core.errors import Unsupported, unreadable
from fixturegen.core.signature import Port, Signature
from fixturegen.core.tensor import Tensor, blank
from fixturegen.model.graph import Graph
from fixturegen.protocols import NAMES, protocol_named
from fixturegen.protocols.base import Target


def ports(signature: Signature) -> dict[str, str]:
    groups = {
        "input": signature.inputs,
        "input with a default": signature.overridable,
        "output": signature.outputs,
    }
    return {f"{role} {quoted(p.name)}": str(p) for role, group in groups.items() for p in group}


def facts(graph: Graph) -> dict[str, str]:
    """What `inspect` says of a model, and what `diff` compares."""
    model, folder = graph.model, os.path.dirname(graph.path)
    opsets = sorted(f"{entry.domain or 'ai.onnx'} {entry.version}" for entry in model.opset_import)
    return {
        "IR version": str(model.ir_version),
        "opset": ", ".join(opsets) or "ai.onnx 1",
        "producer": f"{model.producer_name} {model.producer_version}".strip() or "unknown",
        "nodes": f"{len(model.graph.node):,}",
        "file": fingerprint(graph.path),
        **{
            f"weights {quoted(n)}": fingerprint(os.path.join(folder, n)) for n in graph.weight_files
        },
        **ports(graph.signature),
    }


def fingerprint(path: str) -> str:
    state, size = xxhash.xxh3_64(), 0
    try:
        with open(path, "rb") as file:
            while chunk := file.read(2**20):
                state.update(chunk)
                size += len(chunk)
    except OSError as error:
        raise unreadable(path, error) from error
    return f"{size:,} bytes, hash {state.hexdigest()}"


def protocol_support(graph: Graph) -> Iterator[str]:
    """What each protocol can carry, found by encoding a case of the model's types."""
    signature = graph.signature
    blocking = [port for port in signature.inputs if not port.is_tensor]
    left_out = [port for port in signature.outputs if not port.is_tensor]
    blocking += [] if signature.tensor_outputs else left_out
    for name in NAMES:
        if blocking:
            yield f"{name}  unsupported: {quoted(blocking[0].name)} is no tensor ({blocking[0]})"
            continue
        if protocol_named(name).uses_endpoints:
            yield f"{name}  carries what an [[endpoint]] rule names"
            continue
        sides = (signature.inputs, signature.tensor_outputs)
        inputs, outputs = ({port.name: _sample(port) for port in side} for side in sides)
        try:
            encoded = protocol_named(name).encode(
                Case(inputs, outputs), Target(ServedName("model"))
            )
        except Unsupported as refusal:
            yield f"{name}  unsupported: {refusal.problem}"
            continue
        yield f"{name}  carries it as {', '.join(sent.encoding for sent in encoded.exchanges)}"
        yield from (f"  leaves out {quoted(port.name)}: no tensor ({port})" for port in left_out)
        yield from (f"  {warning}" for warning in encoded.warnings)
    for port in left_out:
        if remedy := graph.zipmap_remedy(port.name):
            yield f"{quoted(port.name)} is a ZipMap: {remedy}"


def _sample(port: Port) -> Tensor:
    return blank(port.element, () if port.shape == () else (1,))
