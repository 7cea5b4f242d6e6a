"""Messages of over 1 MiB are read in place, and must mean what they mean to stock parsers."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

from fixturegen.protocols import protocol_named
from fixturegen.tensors.arrays import to_array
from fixturegen.tensors.messages import message_class

VALUES = (np.arange(300_000, dtype="f4") / 7).reshape(-1, 3)
ORT, V2 = map(protocol_named, ("ort", "v2"))


def rest(data, datatype="FP32", shape=VALUES.shape, **options):
    entry = {"data": data, "name": "y", "shape": shape, "datatype": datatype}
    text = json.dumps({"outputs": [entry]}, **options).encode()
    assert len(text) > 2**20
    return to_array(V2.decode_response(text, "json", {})["y"])


def test_json_numbers_flat_nested_or_not_finite():
    flat = VALUES.ravel().tolist()
    assert rest(flat, indent=1).tobytes() == rest(VALUES.tolist()).tobytes() == VALUES.tobytes()
    assert np.isnan(rest([*flat[1:], float("nan")])[-1, -1])
    assert rest([2**53 + 1] * 99_999, "INT64", [99_999]).tolist() == [2**53 + 1] * 99_999


@pytest.mark.parametrize(
    ("last", "said"),
    [([], "needs 100000 values"), ([None], "holds null"), ([1.0], "holds 1.0"), ([2**31], "fit")],
)
def test_a_fault_at_the_end_of_json_is_found(last, said):
    with pytest.raises(ValueError, match=said):
        rest([10**9] * 99_999 + last, "INT32", [100_000])


def test_protobuf_with_fields_in_any_order():
    reply = message_class(V2.messages["response"])
    ports = [{"name": name, "datatype": "FP32", "shape": VALUES.shape} for name in "ab"]
    parts = [
        reply(raw_output_contents=[VALUES.tobytes(), (-VALUES).tobytes()]),
        reply(outputs=ports),
    ]
    data = b"".join(part.SerializeToString() for part in parts)
    assert to_array(V2.decode_response(data, "pb", {})["b"]).tobytes() == (-VALUES).tobytes()
    with pytest.raises(ValueError):
        V2.decode_response(data[:-1], "pb", {})


def test_of_two_map_entries_with_one_key_the_last_counts():
    data = b""
    for values in (-VALUES, VALUES):
        request = message_class(ORT.messages["request"])(output_filter=["y"])
        request.inputs["é"].ParseFromString(numpy_helper.from_array(values).SerializeToString())
        data += request.SerializeToString()
    found = ORT.decode_request(data, "pb", {})
    assert found.outputs == ("y", "y") and list(found.inputs) == ["é"]
    assert to_array(found.inputs["é"]).tobytes() == VALUES.tobytes()
