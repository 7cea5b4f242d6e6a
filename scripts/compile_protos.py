"""Compile protos/ and the installed onnx's onnx-ml.proto into the descriptor set that we ship.

With --check, write nothing and fail if the shipped one differs.
"""

import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ROOT / "fixturegen/tensors/descriptors.binpb"


def compile_descriptors() -> bytes:
    source = Path(str(distribution("onnx").locate_file("onnx/onnx-ml.proto"))).read_text("utf-8")
    # A file that is not lite may not import one that is.
    kept = [line for line in source.splitlines(keepends=True) if "LITE_RUNTIME" not in line]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "onnx-ml.proto").write_text("".join(kept), "utf-8")
        target = Path(scratch, "descriptors.binpb")
        names = sorted(path.name for path in ROOT.glob("protos/*.proto"))
        flags = [f"-I{scratch}", f"-I{ROOT / 'protos'}", f"-o{target}", "--include_imports"]
        if protoc.main(["protoc", *flags, *names]):
            sys.exit("protoc failed")
        return target.read_bytes()


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        SHIPPED.write_bytes(compile_descriptors())
    elif SHIPPED.read_bytes() != compile_descriptors():
        sys.exit(f"{SHIPPED.relative_to(ROOT)} is stale: run `make protos`")
