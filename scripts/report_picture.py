"""Makes docs/report.png: a thorough suite's report on a server that drops the attention mask.

Needs `chromium` on the PATH, and the `serve` and `images` extras. An argument names a folder in
which to keep the page.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
FIXTUREGEN = [sys.executable, "-m", "fixturegen"]
MODELS = ("sentence_encoder", "digits_cnn")


def drop_the_mask(path: Path) -> None:
    """Do as a server that fills the mask with ones."""
    model = onnx.load(path)
    for node in model.graph.node:
        node.input[:] = ["ones" if name == "attention_mask" else name for name in node.input]
    one = onnx.helper.make_tensor("one", onnx.TensorProto.INT64, [1], [1])
    model.graph.node.insert(0, onnx.helper.make_node("Shape", ["attention_mask"], ["size"]))
    fill = onnx.helper.make_node("ConstantOfShape", ["size"], ["ones"], value=one)
    model.graph.node.insert(1, fill)
    onnx.save(model, path)


def write_page(work: Path) -> Path:
    for zoo in ("models", "served"):
        for model in MODELS:
            shutil.copytree(ROOT / "sample_zoo/opset17" / model, work / zoo / model)
    drop_the_mask(work / "served/sentence_encoder/model.onnx")
    for arguments in (["models", "fixtures", "--thorough"], ["served", "routes"]):
        subprocess.run(
            [*FIXTUREGEN, "build", *arguments, "--format=v2", "-q"], cwd=work, check=True
        )
    serve = [*FIXTUREGEN, "serve", "routes", "--zoo=served", "--grpc=0"]
    with subprocess.Popen(serve, cwd=work, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip() if server.stdout else ""
            replay = [*FIXTUREGEN, "replay", "fixtures", url, "--html=report.html", "-q"]
            done = subprocess.run(replay, cwd=work, stdout=subprocess.DEVNULL)
        finally:
            server.terminate()
    if done.returncode != 1:
        sys.exit(f"the replay was to catch the fault, but exited with {done.returncode}")
    return work / "report.html"


def photograph(page: Path, picture: Path) -> None:
    flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--disable-lcd-text"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic"]
    flags += ["--window-size=1000,772", "--force-device-scale-factor=1.5"]
    flags += [f"--user-data-dir={page.parent / 'browser'}", f"--screenshot={picture}"]
    subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
    with Image.open(picture) as shot:
        few_colours = shot.convert("RGB").quantize(128, Image.Quantize.MEDIANCUT)
    few_colours.save(picture, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()
        photograph(write_page(folder), ROOT / "docs/report.png")
