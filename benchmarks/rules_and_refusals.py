"""Times an up-to-date build under a rule for each model, and the refusal of a 3 GB output."""

import argparse
import shutil
import time
from pathlib import Path

import onnx.parser

from benchmarks.run import BUILD, median_of, peak_megabytes, timed, zoo_in
from benchmarks.zoos import write_model
from fixturegen.core.limits import CONFIG_BYTES

HUGE = """<ir_version: 8, opset_import: ["" : 17]>
huge (float[1] x) => (float[750000000] y) <int64[1] size = {750000000}> { y = Expand(x, size) }"""


def configs(ids: list[str]) -> dict[str, str]:
    tolerances = "".join(f'[[tolerance]]\nmatch = "{name}"\nrtol = 0.01\n' for name in ids)
    names = (f'[[model]]\nmatch = "{name}"\nserved_as = "m{n}"\n' for n, name in enumerate(ids))
    return {
        "no rules": "",
        "a [[tolerance]] each": tolerances,
        "a [[model]] each": "".join(names),
        "1 MiB of rules": tolerances * (CONFIG_BYTES // len(tolerances)),
    }


def time_rules(work: Path, rounds: int) -> None:
    zoo = zoo_in(work, "many")
    ids = sorted(path.parent.relative_to(zoo).as_posix() for path in zoo.rglob("model.onnx"))
    commands = {}
    for number, (name, text) in enumerate(configs(ids).items()):
        (config := work / f"scratch/{number}.toml").write_text(text, "utf-8")
        commands[name] = [*BUILD, "--config", str(config), str(zoo), str(config.with_suffix(""))]
        timed(commands[name])
    time.sleep(2)  # the stat cache takes no younger file
    runs = [{name: timed(command) for name, command in commands.items()} for _ in range(rounds + 1)]
    medians = {name: median_of([run[name] for run in runs[1:]]) for name in commands}
    print("| up to date, 1,500 models | wall s | CPU s |\n|---|---|---|")
    for name, seconds in medians.items():
        pairs = zip(seconds, medians["no rules"], strict=True)
        print(f"| {name} | {' | '.join(f'{own:.2f} ({own / bare:.2f}x)' for own, bare in pairs)} |")


def time_refusal(work: Path) -> None:
    write_model(work / "scratch/zoo/huge", onnx.parser.parse_model(HUGE))
    command = [*BUILD, str(work / "scratch/zoo"), str(work / "scratch/out")]
    peak, (wall, cpu) = peak_megabytes(command), timed(command, expect=1)
    print(f"\nA 3 GB output is refused in {wall:.2f} s ({cpu:.2f} s of CPU), at {peak:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--work", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    (scratch := arguments.work / "scratch").mkdir(parents=True, exist_ok=True)
    try:
        time_rules(arguments.work, arguments.rounds)
        time_refusal(arguments.work)
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
