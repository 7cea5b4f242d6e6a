"""Usage: triton_client.py HTTP GRPC [ARRAYS.npz]. Runs in an environment that has tritonclient."""

import sys

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


def infer(module, client, model, arrays, outputs=None, as_json=False, **options):
    binary = {"binary_data": False} if as_json else {}
    inputs = []
    for name, array in arrays.items():
        inputs.append(module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **binary)
    wanted = outputs and [module.InferRequestedOutput(name, **binary) for name in outputs]
    return client.infer(model, inputs, outputs=wanted, **options)


def check(module, url, echoes, as_json=False):
    client = module.InferenceServerClient(url.partition("://")[2])
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("pair") and not client.is_model_ready("absent")
    assert "FP32" in str(client.get_model_metadata("pair"))
    assert "binary_tensor_data" in str(client.get_server_metadata())
    as_dict = {} if module is tritonclient.http else {"as_json": True}
    config = client.get_model_config("pair", **as_dict)
    config = config.get("config", config)
    ports = [(p["name"], p["data_type"], list(map(int, p["dims"]))) for p in config["input"]]
    assert ports == [("b", "TYPE_FP32", [-1]), ("a", "TYPE_FP32", [-1])]
    index = client.get_model_repository_index(**as_dict)
    assert {"name": "pair", "version": "1", "state": "READY"} in (
        index["models"] if as_dict else index
    )
    for model, array in echoes.items():
        if as_json and model in ("float16", "nan"):
            continue
        sent = array.astype(object) if array.dtype.kind == "U" else array
        got = infer(module, client, model, {"x": sent}, ["y"], as_json).as_numpy("y")
        if sent.dtype == object:
            assert [t if as_json else t.decode() for t in got] == sent.tolist()
        else:
            assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())
        print(module.__name__, "json" if as_json else "bytes", model)
    pair = {"a": np.float32([3, 4]), "b": np.float32([30, 40])}
    is_http = module is tritonclient.http
    gzip = {"request_compression_algorithm" if is_http else "compression_algorithm": "gzip"}
    result = infer(module, client, "pair", pair, **gzip)
    assert [result.as_numpy(name).tolist() for name in ("sum", "gap")] == [[33, 44], [27, 36]]
    try:
        infer(module, client, "pair", pair | {"a": np.float32([3, 5])})
    except InferenceServerException as error:
        assert "The nearest is pair/test_data_set_1" in error.message()
    else:
        raise AssertionError("an unknown request was answered")
    client.close()


def check_sequence(module, url):
    """The model gives twice the sum of a sequence's inputs."""
    with module.InferenceServerClient(url.partition("://")[2]) as client:
        assert "sequence_batching" in str(client.get_model_config("sum"))
        for turn in (1, 2, 3):
            place = {"sequence_id": 5, "sequence_start": turn == 1, "sequence_end": turn == 3}
            result = infer(module, client, "sum", {"x": np.ones((1, 3), "f4")}, **place)
            assert result.as_numpy("y").tolist() == [[2 * turn] * 3]
            print(module.__name__, turn)


if __name__ == "__main__" and len(sys.argv) == 3:
    check_sequence(tritonclient.http, sys.argv[1])
    check_sequence(tritonclient.grpc, sys.argv[2])
elif __name__ == "__main__":
    http_url, grpc_url, arrays = sys.argv[1:]
    check(tritonclient.http, http_url, np.load(arrays))
    check(tritonclient.http, http_url, np.load(arrays), as_json=True)
    check(tritonclient.grpc, grpc_url, np.load(arrays))
