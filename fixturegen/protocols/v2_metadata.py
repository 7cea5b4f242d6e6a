"""A model's metadata in the Open Inference Protocol."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from fixturegen.core.signature import Port, Signature
from fixturegen.protocols.v2_tensors import DATATYPES
from fixturegen.tensors.messages import parse

_TYPES = {datatype: name for name, datatype in DATATYPES.items()}


class _Port(Struct):
    name: str
    datatype: str
    shape: list[int]


class _Metadata(Struct):
    inputs: list[_Port] | None = None
    outputs: list[_Port] | None = None


def read_signature(grpc: bool, status: int | str, body: bytes) -> Signature:
    """A datatype that the protocol lacks is undeclared. A server may list no tensors at all."""
    if status != 200:
        raise ValueError(f"the server answered {status}")
    try:
        if grpc:
            found = parse("inference.ModelMetadataResponse", body)
        else:
            found = msgspec.json.decode(body, type=_Metadata)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
    return Signature(tuple(map(_port, found.inputs or ())), tuple(map(_port, found.outputs or ())))


class _Cache(Struct):
    enable: bool = False


class _Config(Struct):
    response_cache: _Cache | None = None


def read_caching(grpc: bool, status: int | str, body: bytes) -> bool:
    """From Triton's configuration of a model."""
    if grpc:
        return bool(parse("inference.ModelConfigResponse", body).config.response_cache.enable)
    with suppress(msgspec.DecodeError):
        cache = msgspec.json.decode(body, type=_Config).response_cache
        return bool(cache and cache.enable)
    return False


def _port(port: _Port) -> Port:
    shape = tuple(dim if dim >= 0 else None for dim in port.shape)
    return Port(port.name, _TYPES.get(port.datatype), shape)
