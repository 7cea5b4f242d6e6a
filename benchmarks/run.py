"""Times builds, `cp -r` of their output (the floor) and a peer, in alternation. Needs Linux.

With --against, it times each kind of build against that of another commit instead. With
--suites, it times a default build against one with --no-thorough.
"""

import argparse
import compileall
import os
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tarfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.zoos import ZOOS

BUILD = [sys.executable, "-m", "fixturegen", "build", "-q"]
OWN_CASES = "--no-thorough"
ROOT = Path(__file__).resolve().parents[1]


class Seconds(NamedTuple):
    wall: float
    cpu: float
    """Of the command and the children that it waited for. A busy machine moves it less."""


def timed(command: list[str], cwd: Path | None = None, expect: int = 0) -> Seconds:
    def clocks() -> Seconds:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Seconds(time.perf_counter(), usage.ru_utime + usage.ru_stime)

    os.sync()  # so that no run pays for the writes of the one before
    start = clocks()
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    end = clocks()
    if done.returncode != expect:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return Seconds(end.wall - start.wall, end.cpu - start.cpu)


def median_of(runs: list[Seconds]) -> Seconds:
    return Seconds(*map(statistics.median, zip(*runs, strict=True)))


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
        "--no-verify": [*BUILD, OWN_CASES, "--no-verify", str(zoo), str(other)],
        "verified": [*BUILD, OWN_CASES, str(zoo), str(out)],
        "fresh checkout": [*BUILD, OWN_CASES, str(zoo), str(out)],
        "nothing changed": [*BUILD, OWN_CASES, str(zoo), str(out)],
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
                seconds[name].append(timed(command).wall)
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


def checked_out(commit: str, work: Path) -> Path:
    """A folder in which `python -m fixturegen` is that commit, on today's dependencies."""
    folder = work / "against"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    timed(["git", "archive", "-o", str(folder / "source.tar"), commit, "fixturegen"], ROOT)
    with tarfile.open(folder / "source.tar") as archive:
        archive.extractall(folder, filter="data")
    for root in (folder, ROOT):
        compileall.compile_dir(root / "fixturegen", quiet=1)
    return folder


class Side(NamedTuple):
    root: Path
    """Where `python -m fixturegen` is the code to time."""
    flags: list[str]


def own_cases_in(root: Path) -> Side:
    """The first release has no suites, and no flag against them."""
    said = subprocess.run([*BUILD, "--help"], capture_output=True, text=True, cwd=root).stdout
    return Side(root, [OWN_CASES] if OWN_CASES in said else [])


def compare(
    zoo: Path, work: Path, sides: tuple[Side, Side], runs: dict[str, list[str]], rounds: int
) -> None:
    outs = work / "out", work / "other"
    for name, flags in runs.items():
        seconds: tuple[list[Seconds], ...] = [], []
        time.sleep(2)  # the stat cache takes no younger file
        for round_number in range(rounds + 1):
            for index in (0, 1) if round_number % 2 else (1, 0):
                if name != "nothing changed":
                    shutil.rmtree(outs[index], ignore_errors=True)
                command = [*BUILD, *sides[index].flags, *flags, str(zoo), str(outs[index])]
                seconds[index].append(timed(command, sides[index].root))
        first, second = (median_of(each[1:]) for each in seconds)  # the first round warms up
        cells = [f"{a:.2f} / {b:.2f} = {a / b:.2f}" for a, b in zip(first, second, strict=True)]
        print(f"| {zoo.name} | {name} | {' | '.join(cells)} |", flush=True)
    for folder in outs:
        shutil.rmtree(folder)


def zoo_in(work: Path, name: str) -> Path:
    if name not in ZOOS:
        return Path(name).resolve()
    if not (zoo := work / "zoos" / name).exists():
        ZOOS[name](unfinished := zoo.with_name("unfinished"))
        unfinished.rename(zoo)
    return zoo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default="", help="a command; ZOO and OUT are appended")
    parser.add_argument("--against", metavar="COMMIT", help="such as ff6dd4e, the first release")
    parser.add_argument("--suites", action="store_true", help="time what the suites cost")
    names = f"a folder, or one of {', '.join(ZOOS)}; default: vision, many, fat"
    parser.add_argument("--zoo", action="append", help=names)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="needs 5 GB")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    zoos = (zoo_in(work, name) for name in arguments.zoo or ["vision", "many", "fat"])
    if arguments.against or arguments.suites:
        runs: dict[str, list[str]] = {"verified": [], "nothing changed": []}
        if arguments.against:
            ratio, runs = "now / then", {"--no-verify": ["--no-verify"], **runs}
            sides = own_cases_in(ROOT), own_cases_in(checked_out(arguments.against, work))
        else:
            ratio, sides = f"default / {OWN_CASES}", (Side(ROOT, []), own_cases_in(ROOT))
        print(f"| zoo | run | wall s, {ratio} | CPU s, {ratio} |\n|---|---|---|---|")
        for zoo in zoos:
            compare(zoo, work, sides, runs, arguments.rounds)
        return
    print("| zoo | run | median s | range s | peer / run | peak MB |\n|---|---|---|---|---|---|")
    for zoo in zoos:
        measure(zoo, work, shlex.split(arguments.peer), arguments.rounds)


if __name__ == "__main__":
    main()
