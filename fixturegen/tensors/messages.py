"""Protobuf message classes, from a descriptor pool of our own.

Generated modules would register in the default pool, where they clash with onnx and tritonclient.
"""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

DESCRIPTOR_SET = Path(__file__).with_name("descriptors.binpb")


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_SET.read_bytes()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


@cache
def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(full_name))


def parse(full_name: str, data: bytes) -> Any:
    """Parse a message; raise ValueError if it is none."""
    try:
        return message_class(full_name).FromString(data)
    except (DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ValueError("it is damaged, or nested more than 100 messages deep") from error
