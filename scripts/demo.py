"""Usage: demo.py OUT. Serves the fixtures in OUT, and replays them over HTTP and gRPC."""

import shlex
import subprocess
import sys

FIXTUREGEN = [sys.executable, "-m", "fixturegen"]


def shown(*arguments: str) -> list[str]:
    print(f"\n$ fixturegen {shlex.join(arguments)}", flush=True)
    return [*FIXTUREGEN, *arguments]


def main(out: str) -> int:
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


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
