"""Creation and execution of Typer apps, with errors converted to a message and an exit code."""

import io
import signal
import sys
from typing import NoReturn

import typer

from textsr.errors import TextsrError, describe_validation_error
from textsr.utils.logging import log_to_console


def create_app(help_text: str | None = None) -> typer.Typer:
    # Rich markup is disabled, because importing Rich would double the time that --help takes.
    return typer.Typer(help=help_text, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def exit_with_error(message: object) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)


def run_app(app: typer.Typer) -> None:
    """Run `app` with console logging, and report errors that the user can correct without a traceback."""
    # By default, SIGTERM ends the process without cleanup, which would leave temporary directories behind.
    signal.signal(signal.SIGTERM, lambda signal_number, frame: sys.exit(128 + signal_number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may not cover a file name
    try:
        with log_to_console():
            app()
    except TextsrError as error:
        exit_with_error(error)
    except OSError as error:
        exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else error)
    except ValueError as error:
        from pydantic import ValidationError

        if not isinstance(error, ValidationError):
            raise
        exit_with_error(describe_validation_error(error))
    except ModuleNotFoundError as error:
        exit_with_error(f"This command needs the package {error.name}, which is not installed.")
