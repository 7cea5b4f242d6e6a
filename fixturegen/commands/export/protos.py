"""Both protocols' .proto sources and descriptor set, for gRPC tools and other languages."""

from importlib.metadata import distribution
from pathlib import Path

from fixturegen.commands.export.destination import destination
from fixturegen.core.outcome import Outcome, Report
from fixturegen.tensors.messages import DESCRIPTOR_SET

_PACKAGE = Path(__file__).resolve().parents[2]


def export_protos(dest: str) -> Report:
    # A wheel has them inside the package, a checkout beside it.
    folder = _PACKAGE / "protos" if (_PACKAGE / "protos").is_dir() else _PACKAGE.parent / "protos"
    files = {path.name: [path.read_bytes()] for path in sorted(folder.glob("*.proto"))}
    onnx_source = Path(str(distribution("onnx").locate_file("onnx/onnx-ml.proto"))).read_bytes()
    # A file that is not lite may not import one that is.
    lines = onnx_source.splitlines(keepends=True)
    files["onnx-ml.proto"] = [line for line in lines if b"LITE_RUNTIME" not in line]
    files[DESCRIPTOR_SET.name] = [DESCRIPTOR_SET.read_bytes()]
    with destination(dest) as opened:
        changed = opened.write("protos", files.items())
    return Report(tuple(Outcome(name, "built" if changed else "unchanged") for name in files))
