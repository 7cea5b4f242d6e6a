"""Counts the faulty servers that a build catches, and the healthy ones that it fails.

DIR is what tests/slow/trained/make_serving_zoo.py or make_serving_further.py wrote. A fault counts
for a model only if the realistic requests in DIR/witness show it. The healthy servers are ONNX
Runtime, optimised and on two threads, and, if they answer those requests rightly, OpenVINO and the
model in float16. Both `build` and `replay` run with their defaults.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import fixturegen
from benchmarks.strength_faults import Fault, Memory, Run, Tensors
from benchmarks.strength_model import ModelUnderTest
from benchmarks.strength_server import serving

BUILDS = ("no-thorough", "default")


@dataclass
class Tally:
    """Servers, as "model server", by what replay said of them."""

    failed: list[str] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)

    def add(self, server: str, *, failed: bool) -> None:
        (self.failed if failed else self.passed).append(server)

    def __str__(self) -> str:
        total = len(self.failed) + len(self.passed)
        return f"{len(self.failed)} of {total} ({len(self.failed) / max(total, 1):.1%})"


@dataclass
class Score:
    seconds: float
    size: int
    remarks: list[str]
    faulty: dict[str, Tally]
    healthy: dict[str, Tally]


def build(zoo: Path, out: Path, *, thorough: bool) -> Score:
    start = time.perf_counter()
    report = fixturegen.build(zoo, out, thorough=thorough, force=True)
    seconds = time.perf_counter() - start
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    remarks = list(report.warnings)
    for result in report.results:
        trouble = [] if result.status == "built" else [f"{result.status}: {result.message}"]
        remarks += [f"{result.id}: {text}" for text in (*trouble, *result.warnings)]
    return Score(seconds, size, remarks, defaultdict(Tally), defaultdict(Tally))


def fails(out: Path, model: str, answer: Run) -> bool:
    with serving(answer) as url:
        return not fixturegen.replay(out, url, only=[model]).ok


def with_fault(fault: Fault, run: Run, memory: Memory, feed: Tensors) -> Tensors:
    return fault(feed, run, memory)


def judge(score: Score, out: Path, model: str, tested: ModelUnderTest) -> None:
    # Fixtures that are not there, or that fail the engine which the faults wrap, catch nothing.
    built = (out / model).is_dir()
    usable = built and not fails(out, model, tested.run)
    if not usable:
        score.remarks.append(f"{model}: no fixtures that pass without a fault")
    for group, faults in tested.faults.items():
        for name, fault in faults.items():
            answer = partial(with_fault, fault, tested.run, {})
            caught = usable and fails(out, model, answer)
            score.faulty[group].add(f"{model} {name}", failed=caught)
    if built:
        for engine, run in tested.healthy.items():
            score.healthy[engine].add(model, failed=fails(out, model, run))


def measure(folder: Path, trees: Path, kinds: list[str]) -> dict[str, Score]:
    zoo = folder / "zoo"
    scores = {kind: build(zoo, trees / kind, thorough=kind == "default") for kind in kinds}
    for model in sorted(path.parent.name for path in zoo.glob("*/model.onnx")):
        print(f"serving {model}", file=sys.stderr)
        tested = ModelUnderTest(folder, model)
        for kind, score in scores.items():
            judge(score, trees / kind, model, tested)
    return scores


def show(kind: str, score: Score) -> None:
    print(f"{kind}: built in {score.seconds:.1f} s, {score.size:,} bytes")
    for group, tally in score.faulty.items():
        print(f"  {group} faults caught: {tally}")
        if kind == "default":
            print(*(f"    missed {server}\n" for server in tally.passed), sep="", end="")
    for engine, tally in score.healthy.items():
        print(f"  healthy {engine} servers failed: {tally}", *tally.failed)
    for remark in score.remarks:
        print(f"  {remark}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--build", choices=BUILDS, help="measure only this build")
    parser.add_argument("--keep", type=Path, metavar="OUT", help="leave the trees in this folder")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every verdict here")
    options = parser.parse_args()
    if not (options.folder / "zoo").is_dir():
        parser.error(f"{options.folder} has no zoo folder")
    with tempfile.TemporaryDirectory() as scratch:
        kinds = [options.build] if options.build else list(BUILDS)
        scores = measure(options.folder, options.keep or Path(scratch), kinds)
    for kind, score in scores.items():
        show(kind, score)
    if options.json:
        options.json.write_text(json.dumps(scores, default=vars, indent=1), "utf-8")


if __name__ == "__main__":
    main()
