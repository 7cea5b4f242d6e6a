"""`fixturegen.build`."""

import os
from collections.abc import Iterable
from contextlib import closing

from fixturegen.commands.build.options import DEFAULT_TIMEOUT, PIPELINE, Options
from fixturegen.config.rules import BuildTable
from fixturegen.core.outcome import Report
from fixturegen.processes.launch import Launcher
from fixturegen.report.console import Console


def build(
    zoo: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    formats: Iterable[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    only: Iterable[str] = (),
    verify: bool = True,
    strict: bool = False,
    check: bool = False,
    force: bool = False,
    thorough: bool | None = None,
    copy_model: bool | None = None,
    negative: bool | None = None,
    scalars_as_1d: bool | None = None,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Do what `fixturegen build` does, without printing.

    A model's failure is a result in the Report. What stops the whole run raises FixturegenError.
    An argument that is None takes its value from the config's [build] table, else from what
    `out` remembers.
    """
    named = [formats] if isinstance(formats, str) else None if formats is None else list(formats)
    flags = BuildTable(named, thorough, negative, scalars_as_1d, copy_model)
    options = Options(
        only=(only,) if isinstance(only, str) else tuple(only),
        verify=verify,
        strict=strict,
        check=check,
        force=force,
        jobs=jobs,
        timeout=timeout,
    )
    config_file = None if config is None else os.fspath(config)
    return run_build(os.fspath(zoo), os.fspath(out), config_file, options, flags, Console(-1))


def run_build(
    zoo: str,
    out: str,
    config_file: str | None,
    options: Options,
    flags: BuildTable,
    console: Console,
) -> Report:
    with closing(Launcher(PIPELINE)) as launcher:
        # Only where work is certain: an up-to-date build must load no engine.
        if not options.scheduler and (options.force or _is_empty(out)):
            launcher.start()
        from fixturegen.commands.build.run import run  # late, so that both processes load at once

        return run(zoo, out, config_file, options, flags, console, launcher)


def _is_empty(folder: str) -> bool:
    try:
        return not os.listdir(folder)
    except OSError:
        return True
