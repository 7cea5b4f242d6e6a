"""Usage: demo.py OUT. Builds, serves and replays the sample zoo, then catches a broken server."""

import shlex
import subprocess
import sys

MODEL = "sample_zoo/opset17/text_sentiment/model.onnx"
FIXTUREGEN = [sys.executable, "-m", "fixturegen"]


def shown(*arguments: str) -> list[str]:
    print(f"\n$ fixturegen {shlex.join(arguments)}", flush=True)
    return [*FIXTUREGEN, *arguments]


def serve_and_replay(out: str) -> int:
    if code := subprocess.call(shown("build", "sample_zoo", out)):
        return code
    command = shown("serve", out, "--zoo", "sample_zoo", "--http", "0", "--grpc", "0")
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


def catch_a_dropped_mask(out: str) -> int:
    """0 if the healthy server passes, and the broken one fails."""
    if code := subprocess.call(shown("build", MODEL, out)):
        return code
    server = f"{shlex.join([sys.executable, 'examples/server.py', MODEL])} {{http_port}}"
    codes = [
        subprocess.call(shown("replay", out, "http://127.0.0.1", "--launch", command))
        for command in (server, f"{server} --drop-mask")
    ]
    if codes != [0, 1]:
        return 1
    print("\nThe second server drops the attention mask, and the suite has caught it.")
    return 0


def main(out: str) -> int:
    return serve_and_replay(f"{out}/fixtures") or catch_a_dropped_mask(f"{out}/sentiment")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
