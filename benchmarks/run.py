"""Times builds, `cp -r` of their output (the floor) and a peer, in alternation. Needs Linux."""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from benchmarks.zoos import ZOOS

BUILD = [sys.executable, "-m", "fixturegen", "build", "-q"]


def timed(command: list[str]) -> float:
    os.sync()  # so that no run pays for the writes of the one before
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - start


def peak_megabytes(command: list[str]) -> float:
    """The largest peak resident size among a command's processes.

    Read from /proc, as the rusage of a child starts at the size of the process that forked it.
    """
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    waiter = threading.Thread(target=process.wait)
    waiter.start()
    peak = 0
    while waiter.is_alive():
        family = [str(process.pid)]
        for pid in family:
            with suppress(OSError, IndexError):
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    family += children.read_text().split()
                status = Path(f"/proc/{pid}/status").read_text()
                peak = max(peak, int(status.split("VmHWM:")[1].split()[0]))
        time.sleep(0.002)
    return peak * 1024 / 1e6


def measure(zoo: Path, work: Path, peer: list[str], rounds: int) -> None:
    out, other = work / "out", work / "other"
    commands = {
        "peer": [*peer, str(zoo), str(other)],
        "--no-verify": [*BUILD, "--no-verify", str(zoo), str(other)],
        "verified": [*BUILD, str(zoo), str(out)],
        "fresh checkout": [*BUILD, str(zoo), str(out)],
        "nothing changed": [*BUILD, str(zoo), str(out)],
        "cp -r": ["cp", "-r", str(out), str(other)],
    }
    if not peer:
        del commands["peer"]
    seconds, memory = defaultdict(list), {}
    for round_number in range(rounds + 1):
        for name, command in commands.items():
            shutil.rmtree(out if name == "verified" else other, ignore_errors=True)
            if name == "fresh checkout":  # up to date, but every file must be hashed
                (out / ".fixturegen/stat-cache").unlink(missing_ok=True)
                time.sleep(2)  # the cache takes no younger file
            if round_number:
                seconds[name].append(timed(command))
            else:  # the first round warms the caches, and measures memory
                memory[name] = peak_megabytes(command)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, times in seconds.items():
        ratio = f"{medians['peer'] / medians[name]:.1f}x" if peer else ""
        spread = f"{min(times):.2f} to {max(times):.2f}"
        cells = [zoo.name, name, f"{medians[name]:.2f}", spread, ratio, f"{memory[name]:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    for folder in (out, other):
        shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default="", help="a command; ZOO and OUT are appended")
    parser.add_argument("--zoo", action="append", choices=ZOOS, help="default: vision, many, fat")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="needs 5 GB")
    arguments = parser.parse_args()
    print("| zoo | run | median s | range s | peer / run | peak MB |\n|---|---|---|---|---|---|")
    for name in arguments.zoo or ["vision", "many", "fat"]:
        zoo = arguments.work / "zoos" / name
        if not zoo.exists():
            ZOOS[name](unfinished := zoo.with_name("unfinished"))
            unfinished.rename(zoo)
        measure(zoo, arguments.work, shlex.split(arguments.peer), arguments.rounds)


if __name__ == "__main__":
    main()
