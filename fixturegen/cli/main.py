"""The `fixturegen` command."""

import atexit
import gc
import io
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from fixturegen.cli import options
from fixturegen.core.errors import FixturegenError, internal_error
from fixturegen.core.outcome import masked_error
from fixturegen.report.console import print_error

# Each verb is the `command` of a module that is imported only when it is needed.
_VERBS = {
    "test": "test",
    "init": "init",
    "build": "build",
    "import": "import_",
    "record": "record",
    "replay": "replay",
    "export": "export",
    "serve": "serve",
    "inspect": "inspect",
    "diff": "diff",
    "variant": "variant",
    "bench": "bench",
}
_INTERRUPTED = 130


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        command: click.Command = import_module(f"fixturegen.cli.{_VERBS[cmd_name]}").command
        return command


@click.group(
    cls=_Verbs,
    epilog=options.examples("fixturegen build sample_zoo build/fixtures"),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="onnx-fixturegen", message="fixturegen %(version)s")
def _cli() -> None:
    """Test a model's server against the model itself, or make and replay its fixtures."""


def main() -> NoReturn:
    gc.set_threshold(100_000)  # a large zoo means many objects, and hardly a cycle
    atexit.register(gc.freeze)  # so that no time goes into collecting them at the end
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A cancelled CI job or a closed terminal then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # by nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        sys.exit(_cli.main(prog_name="fixturegen", standalone_mode=False))
    except click.ClickException as error:
        if isinstance(error, click.UsageError):
            options.empty_reports_of(error, sys.argv[1:])
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted", err=True)
        sys.exit(_INTERRUPTED)
    except FixturegenError as error:
        print_error(masked_error(error))
        sys.exit(error.exit_code)
    except Exception as error:
        if {"-v", "--verbose"} & set(sys.argv):
            raise
        print_error(masked_error(internal_error(error)))
        sys.exit(1)
