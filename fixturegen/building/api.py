"""`fixturegen.build`."""

import os
from collections.abc import Iterable
from contextlib import closing

from fixturegen.building.options import DEFAULT_TIMEOUT, PIPELINE, Options
from fixturegen.children.launch import Launcher
from fixturegen.core.outcome import Report
from fixturegen.report.console import Console


def build(
    zoo: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    formats: Iterable[str] = ("ort",),
    config: str | os.PathLike[str] | None = None,
    only: Iterable[str] = (),
    verify: bool = True,
    strict: bool = False,
    check: bool = False,
    force: bool = False,
    copy_model: bool = False,
    negative: bool = False,
    scalars_as_1d: bool = False,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Do what `fixturegen build` does, without printing.

    A model's failure is a result in the Report. What stops the whole run raises FixturegenError.
    """
    options = Options(
        formats=(formats,) if isinstance(formats, str) else tuple(formats),
        only=(only,) if isinstance(only, str) else tuple(only),
        verify=verify,
        strict=strict,
        check=check,
        force=force,
        copy_model=copy_model,
        negative=negative,
        scalars_as_1d=scalars_as_1d,
        jobs=jobs,
        timeout=timeout,
    )
    config_file = None if config is None else os.fspath(config)
    return run_build(os.fspath(zoo), os.fspath(out), config_file, options, Console(-1))


def run_build(
    zoo: str, out: str, config_file: str | None, options: Options, console: Console
) -> Report:
    with closing(Launcher(PIPELINE)) as launcher:
        # Only where work is certain: an up-to-date build must load no engine.
        if not options.scheduler and (options.force or _is_empty(out)):
            launcher.start()
        from fixturegen.building.run import run  # late, so that both processes load at once

        return run(zoo, out, config_file, options, console, launcher)


def _is_empty(folder: str) -> bool:
    try:
        return not os.listdir(folder)
    except OSError:
        return True
