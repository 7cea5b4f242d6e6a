"""Times a first `test` and a `replay` of one model against a running server, and a peer."""

import argparse
import shlex
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.run import Seconds, median_of, peak_megabytes, timed

FIXTUREGEN = [sys.executable, "-m", "fixturegen"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("url")
    parser.add_argument("--peer", help="a command that tests the same server")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    runs: dict[str, list[Seconds]] = defaultdict(list)
    peaks: dict[str, float] = {}
    # The first round warms the page cache, and reads the memory.
    for number in range(arguments.rounds + 1):
        with tempfile.TemporaryDirectory() as out:
            replay = [*FIXTUREGEN, "replay", out, arguments.url]
            commands = {
                "first test": [*FIXTUREGEN, "test", arguments.model, arguments.url, "--out", out],
                "replay": replay,
                "replay without load": [*replay, "--concurrency", "1"],
                **({"peer": shlex.split(arguments.peer)} if arguments.peer else {}),
            }
            for name, command in commands.items():
                if number:
                    runs[name].append(timed(command))
                else:
                    peaks[name] = peak_megabytes(command)
            size = sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file())
    print("| Run | Wall, s | CPU, s | Peak, MB |\n|---|--:|--:|--:|")
    for name, times in runs.items():
        wall, cpu = median_of(times)
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {peaks[name]:.0f} |")
    print(f"\nThe tree has {size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
