"""The command-line interface: argument parsing and printing only.

Each command imports the library when it runs, so `ksurf --help` loads neither NumPy nor PyTorch.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Sequence

import typer

from ksurf.cli import (
    adapt,
    bids,
    demo,
    enhance,
    evaluate,
    inspection,
    plan,
    reproduce,
    serve,
    simulate,
    terminal,
    train,
)
from ksurf.cli.parsing import RootCommand, Subcommand, add_shared_options, normalize_token
from ksurf.cli.process import configure_process, skip_interpreter_teardown
from ksurf.cli.terminal import BUG_NOTICE, EXIT_FAILURE, EXIT_INTERNAL_ERROR
from ksurf.core.errors import OUT_OF_MEMORY, KsurfError, is_out_of_memory, is_system_error, summarize_error

EXAMPLES = ("ksurf demo -o demo", "ksurf enhance scan.nii.gz -o out", "ksurf enhance -h")

app = typer.Typer(
    cls=RootCommand,
    epilog="\n".join(EXAMPLES),
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": normalize_token},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
@add_shared_options
def _run_root() -> None:
    """Turn a low-field brain MRI scan into a high-field-like volume with calibrated uncertainty.

    Research software, not a medical device.
    """


def _register_command(
    name: str, function: Callable[..., None], examples: Sequence[str], command_class: type[Subcommand] = Subcommand
) -> None:
    # Typer truncates the summary that it derives from the docstring, but not an explicit one.
    summary = str(inspect.getdoc(function)).splitlines()[0]
    register = app.command(name, cls=command_class, short_help=summary, epilog="\n".join(examples))
    register(add_shared_options(function))


_register_command("enhance", enhance.run_enhance, enhance.EXAMPLES)
_register_command("bids", bids.run_bids, bids.EXAMPLES, bids.BidsCommand)
_register_command("serve", serve.run_serve, serve.SERVE_EXAMPLES)
_register_command("send", serve.run_send, serve.SEND_EXAMPLES)
_register_command("inspect", inspection.run_inspect, inspection.EXAMPLES)
_register_command("demo", demo.run_demo, demo.EXAMPLES)
_register_command("simulate", simulate.run_simulate, simulate.EXAMPLES)
_register_command("train", train.run_train, train.EXAMPLES)
_register_command("adapt", adapt.run_adapt, adapt.EXAMPLES)
_register_command("plan", plan.run_plan, plan.EXAMPLES)
_register_command("evaluate", evaluate.run_evaluate, evaluate.EXAMPLES)
_register_command("reproduce", reproduce.run_reproduce, reproduce.EXAMPLES)


def _report_exception(error: Exception) -> int:
    """Print one line for `error`, and return the exit code."""
    if isinstance(error, KsurfError):
        terminal.print_error(str(error))
        return EXIT_FAILURE
    terminal.print_traceback("".join(traceback.format_exception(error)))
    if is_out_of_memory(error):
        terminal.print_error(OUT_OF_MEMORY)
        return EXIT_FAILURE
    if is_system_error(error):
        terminal.print_error(f"the operating system reported: {error}.")
        return EXIT_FAILURE
    terminal.print_error(f"unexpected {type(error).__name__} ({summarize_error(error)}). {BUG_NOTICE}")
    return EXIT_INTERNAL_ERROR


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    configure_process()
    terminal.set_verbosity(terminal.Verbosity.NORMAL)
    try:
        app(prog_name="ksurf")
    except Exception as error:
        sys.exit(_report_exception(error))


def run_program() -> None:
    """Run `main` as a whole process, which then exits without the interpreter's teardown. This is the entry point."""
    with skip_interpreter_teardown():
        main()
