"""Terminal output: verbosity levels, diagnostics on stderr, data on stdout, and escaping of control characters."""

from __future__ import annotations

import enum
from pathlib import Path

import typer

from ksurf.core.parameters import format_for_cli

EXIT_FAILURE = 1
EXIT_INTERNAL_ERROR = 70  # EX_SOFTWARE of sysexits.h
BUG_NOTICE = "This is a bug in ksurf. Please report it with the traceback that --verbose prints."


class Verbosity(enum.IntEnum):
    QUIET = 0
    NORMAL = 1
    VERBOSE = 2


_verbosity = Verbosity.NORMAL


def set_verbosity(verbosity: Verbosity) -> None:
    global _verbosity
    _verbosity = verbosity


def is_quiet() -> bool:
    return _verbosity is Verbosity.QUIET


def is_verbose() -> bool:
    return _verbosity is Verbosity.VERBOSE


def sanitize_text(text: str) -> str:
    """Replace unprintable characters, so that file names and header values cannot inject escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)


def print_line(text: str | Path) -> None:
    """Print one line of a command's data on stdout, at every verbosity."""
    typer.echo(sanitize_text(str(text)))


def print_status(text: str) -> None:
    """Print a progress or summary line on stderr, unless the verbosity is quiet."""
    if not is_quiet():
        typer.echo(sanitize_text(text), err=True)


def print_diagnostic(prefix: str, message: str) -> None:
    """Print `message` on stderr, with its Python parameters spelled as options."""
    typer.echo(f"{prefix}: {sanitize_text(format_for_cli(message))}", err=True)


def print_error(message: str) -> None:
    print_diagnostic("error", message)


def print_warning(message: str) -> None:
    print_diagnostic("warning", message)


def print_note(message: str) -> None:
    if not is_quiet():
        print_diagnostic("note", message)


def print_repair(message: str) -> None:
    if not is_quiet():
        print_diagnostic("repair", message)


def print_info(message: str) -> None:
    """Print `message` in verbose mode. It must hold no patient identifier other than a path from the command line."""
    if is_verbose():
        print_diagnostic("info", message)


def print_traceback(traceback_text: str) -> None:
    """Print a formatted traceback in verbose mode."""
    if is_verbose():
        for line in traceback_text.splitlines():
            typer.echo(sanitize_text(line), err=True)


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_duration(seconds: float) -> str:
    """Format a duration as "4.2 s", "3 min 5 s" or "2 h 10 min"."""
    minutes, remaining_seconds = divmod(round(seconds), 60)
    hours, remaining_minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {remaining_minutes} min"
    if minutes:
        return f"{minutes} min {remaining_seconds} s"
    return f"{seconds:.1f} s"
