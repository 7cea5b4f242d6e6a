"""Runs the commands of `console` blocks in one shell, and holds their output to what is shown."""

import re

from tests.slow.environments import call

END = "end of command, exit code"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def as_pattern(shown):
    """A line of `...` stands for any lines, and `...` within a line for any part of it."""
    return "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in shown.splitlines()
    )


def follow(transcript, folder, env):
    """A command must exit with 1 if it is shown to end in failures, and else with 0."""
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M)
    script = "".join(f'{command}\necho "{END} $?"\n' for command, _ in steps)
    printed = call("bash", "-c", f"exec 2>&1\n{script}", cwd=folder, env=env)
    without_progress = re.sub(
        r"(?m)^(\[\d+/\d+\]|\S+: (loading|answering|trying)) .*\n", "", printed
    )
    results = re.findall(rf"(.*?){END} (\d+)\n", without_progress, re.S)
    assert steps
    for (command, shown), (output, code) in zip(steps, results, strict=True):
        assert int(code) == shown.endswith(" failed\n"), f"$ {command}\n{output}"
        assert not shown or re.fullmatch(as_pattern(shown), output), f"$ {command}\n{output}"
