"""A model's opset, and conversion to another."""

from onnx import ModelProto, defs, helper, version_converter

STANDARD = ("", "ai.onnx")


def opset_of(model: ModelProto) -> int:
    """0 for a model that uses no standard operator."""
    versions = (entry.version for entry in model.opset_import if entry.domain in STANDARD)
    return max(versions, default=0)


def converted(model: ModelProto, opset: int) -> ModelProto:
    if opset > (newest := defs.onnx_opset_version()):
        raise ValueError(f"the newest opset that the installed onnx knows is {newest}")
    result = version_converter.convert_version(model, opset)
    needed = helper.find_min_ir_version_for(list(result.opset_import), ignore_unknown=True)
    result.ir_version = max(result.ir_version, needed)
    return result
