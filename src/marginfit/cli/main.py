"""The `marginfit` command. Commands import their work on use, so that `--help` is instant."""

import atexit
import gc
import os
import signal
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer

from marginfit import __version__
from marginfit.cli.compare import compare
from marginfit.cli.export import export
from marginfit.cli.fit import fit
from marginfit.cli.inspect import inspect
from marginfit.cli.predict import predict
from marginfit.cli.printing import tell
from marginfit.cli.score import score
from marginfit.core.errors import InputError

_USER_ERROR = 2
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
# Typer exports only this subclass of the error that its parser raises.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    name="marginfit",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (fit, predict, score, compare, inspect, export):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"marginfit {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Linear regression and support vector machines on tables.

    Try: marginfit fit sample:diabetes
    """


def _show_warning(message: Warning | str, *where: Any) -> None:
    tell(f"Warning: {message}")


def _fail(message: object) -> NoReturn:
    tell(f"Error: {message}")
    sys.exit(_USER_ERROR)


def _set_up_process() -> None:
    # Collecting among the libraries' objects would take a third of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if sys.platform == "linux":
        import resource

        # Arrow's own allocator reserves 1 GB of addresses, which `ulimit -v` counts.
        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def _die_of_interrupt() -> None:
    """A normal exit would wait for abandoned work, and would not stop a shell's loop."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends in one line and exit status 2."""
    if arguments is None:
        arguments = sys.argv[1:]
        _set_up_process()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        try:
            status = app(arguments or ["--help"], standalone_mode=False) or 0
        except _UsageError as error:
            _fail(f"{error.format_message().rstrip('.')}. See --help.".replace("?.", "?"))
        except (InputError, OSError) as error:
            _fail(error)
        except MemoryError:
            _fail("The memory ran out. Use fewer rows or columns, or a lower --max-levels.")
    if status == _INTERRUPTED:
        _die_of_interrupt()
    sys.exit(status)
