"""A stored model as Triton's configuration describes one."""

from typing import Any

from fixturegen.commands.serve.refusal import Refusal
from fixturegen.core.signature import Port
from fixturegen.protocols.stored import StoredModel
from fixturegen.protocols.v2_tensors import DATATYPES, config_type


def datatype(name: str, type_name: str | None) -> str:
    if type_name not in DATATYPES:
        problem = f'the v2 protocol has no datatype for "{name}", which is {type_name or "untyped"}'
        raise Refusal(400, "unsupported-type", problem, "Use the ort protocol")
    return DATATYPES[type_name]


def described(port: Port) -> dict[str, Any]:
    """As in a model's metadata, which cannot say that a rank is unknown."""
    dims = (None,) if port.shape is None else port.shape
    shape = [dim if isinstance(dim, int) else -1 for dim in dims]
    return {"name": port.name, "datatype": datatype(port.name, port.type), "shape": shape}


def model_config(model: StoredModel) -> dict[str, Any]:
    """Both the JSON of /config and the fields of a ModelConfig."""
    signature = model.signature
    rows = signature.max_batch_size or 0

    def listed(port: Port) -> dict[str, Any]:
        found = described(port)
        dims = found["shape"][bool(rows) :]
        return {"name": port.name, "data_type": config_type(found["datatype"]), "dims": dims}

    return {
        "name": model.served_as.name,
        "platform": "onnxruntime_onnx",
        "backend": "onnxruntime",
        "max_batch_size": rows,
        "input": [
            listed(port) | {"optional": port in signature.overridable}
            for port in (*signature.inputs, *signature.overridable)
        ],
        "output": list(map(listed, signature.outputs)),
        **({"sequence_batching": {}} if model.keeps_state else {}),
    }
