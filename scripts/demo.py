"""Usage: demo.py OUT. Builds, serves and replays the sample zoo, then catches a broken server."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

MODEL = "sample_zoo/opset17/text_sentiment/model.onnx"
FIXTUREGEN = [sys.executable, "-m", "fixturegen"]


def shown(*arguments: str) -> list[str]:
    print(f"\n$ fixturegen {shlex.join(arguments)}", flush=True)
    return [*FIXTUREGEN, *arguments]


def serve_and_replay(out: str) -> int:
    if code := subprocess.call(
        shown("build", "sample_zoo", out, "--format=ort", "--format=v2", "--negative")
    ):
        return code
    command = shown("serve", out, "--http", "0", "--grpc", "0")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout and server.stderr
        try:
            urls = [server.stdout.readline().strip() for _ in ("http", "grpc")]
            if not all(urls):
                sys.stderr.write(server.stderr.read())
                return server.wait()
            print("\n".join(urls))
            codes = [subprocess.call(shown("replay", out, url)) for url in urls]
            return next(filter(None, codes), 0)
        finally:
            server.terminate()


def catch_a_dropped_mask(out: Path) -> int:
    """0 if the plain fixtures pass the broken server, and the thorough ones fail it."""
    (zoo := out / "zoo/sentiment").mkdir(parents=True, exist_ok=True)
    shutil.copy(MODEL, zoo)
    server = (
        f"{shlex.join([sys.executable, 'examples/server.py', MODEL])} {{http_port}} --drop-mask"
    )
    codes = []
    for name, flags in (("plain", []), ("thorough", ["--thorough"])):
        tree = str(out / name)
        subprocess.check_call(shown("build", str(zoo.parent), tree, "--format=v2", *flags))
        codes.append(subprocess.call(shown("replay", tree, "http://127.0.0.1", "--launch", server)))
    if codes != [0, 1]:
        return 1
    print("\nThat server drops the attention mask. Only the thorough suite has caught it.")
    return 0


def main(out: str) -> int:
    return serve_and_replay(f"{out}/fixtures") or catch_a_dropped_mask(Path(out))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
