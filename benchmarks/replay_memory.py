"""Peak memory of replaying one large request that has as large a reply. Needs Linux."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.run import peak_megabytes

FIXTUREGEN = [sys.executable, "-m", "fixturegen"]
FORMATS = ("ort", "v2")


def write_model(folder: Path, count: int) -> None:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [count]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negate", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "set").mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    values = np.random.default_rng(0).standard_normal(count, np.float32)
    onnx.save_tensor(numpy_helper.from_array(values), folder / "set/input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(-values), folder / "set/output_0.pb")


def measure(out: Path, schemes: list[str]) -> None:
    serve = [*FIXTUREGEN, "serve", str(out), "--http", "0", "--grpc", "0", "--max-request-mib=2000"]
    with subprocess.Popen(
        serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        assert server.stdout
        try:
            for url in [server.stdout.readline().strip() for _ in range(2)]:
                for name in FORMATS if url.partition(":")[0] in schemes else ():
                    report = out.with_name("report.json")
                    flags = ["--format", name, "--timeout", "600", "--json", str(report)]
                    peak = peak_megabytes([*FIXTUREGEN, "replay", str(out), url, *flags])
                    results = json.loads(report.read_bytes())["results"]
                    if {result["status"] for result in results} != {"passed"}:
                        sys.exit(f"the replay of {name} to {url} did not pass: {results}")
                    print(f"{url.partition(':')[0]:5} {name:4} {peak:6,.0f} MB", flush=True)
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=50, help="of the tensor each way")
    parser.add_argument("--schemes", nargs="+", default=["http", "grpc"])
    given = parser.parse_args()
    count = given.megabytes * 10**6 // 4
    with tempfile.TemporaryDirectory() as scratch:
        zoo, out = Path(scratch, "zoo"), Path(scratch, "out")
        write_model(zoo / "negate", count)
        formats = [f"--format={name}" for name in FORMATS]
        subprocess.run([*FIXTUREGEN, "build", "-q", str(zoo), str(out), *formats], check=True)
        measure(out, given.schemes)


if __name__ == "__main__":
    main()
