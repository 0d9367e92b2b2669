"""Typer extensions: shared option groups, normalization of arguments, and help text without Python types."""

from __future__ import annotations

import functools
import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, cast, get_type_hints

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from ksurf.cli import terminal
from ksurf.cli.options import GENERAL_SECTION, GlobalParameters, ReadParameters
from ksurf.cli.process import import_nibabel_without_pydicom
from ksurf.core.errors import KsurfError

# Rows of a help section: a parameter's spellings, and its description.
HelpRows = list[tuple[str, str]]


def normalize_token(token: str) -> str:
    """Make underscores equivalent to hyphens in option names and choices, and strip whitespace."""
    return token.strip().replace("_", "-")


def _list_parameters(option_group: type) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=getattr(option_group, name), annotation=hint)
        for name, hint in get_type_hints(option_group, include_extras=True).items()
    ]


def add_shared_options(function: Callable[..., None]) -> Callable[..., None]:
    """Extend the signature that Typer reads with the global options, and expand `**read_options` to the read options.

    Typer has no option groups of its own. A parameter that `function` declares replaces the read option of its name.
    """
    type_hints = get_type_hints(function, include_extras=True)
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            parameters += [option for option in _list_parameters(ReadParameters) if option.name not in type_hints]
        else:
            parameters.append(parameter.replace(annotation=type_hints[parameter.name]))
    global_parameters = _list_parameters(GlobalParameters)
    parameters += global_parameters

    @functools.wraps(function)
    def call_function(**arguments: Any) -> None:
        for parameter in global_parameters:
            del arguments[parameter.name]
        function(**arguments)

    call_function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_function


def _get_choices(parameter: Any) -> tuple[str, ...]:
    if isinstance(parameter, TyperArgument | TyperOption):
        return parameter.type_descriptor.choices or ()
    return ()


def _describe_parameter(parameter: TyperArgument | TyperOption) -> str:
    description = parameter.help or ""
    if choices := _get_choices(parameter):
        description += f" Choices: {', '.join(choices)}."
    if isinstance(parameter, TyperOption):
        if parameter.required:
            description += " [required]"
        elif parameter.default is not None and not parameter.is_flag:
            description += f" [default: {parameter.default}]"
    return description


def _format_spellings(option: TyperOption) -> str:
    # Underscore spellings are omitted, because every option accepts one.
    names = [name for name in option.opts + option.secondary_opts if "_" not in name]
    spellings = ", ".join(sorted(names, key=lambda name: name.startswith("--")))
    return spellings if option.is_flag else f"{spellings} {option.metavar}"


def collect_help_sections(command: TyperCommand | TyperGroup) -> dict[str, HelpRows]:
    """Return the visible parameters by section title, for the help text and the command reference."""
    sections: dict[str, HelpRows] = defaultdict(list, {"Arguments": [], "Options": []})
    for parameter in command.params:
        if isinstance(parameter, TyperOption):
            row = (_format_spellings(parameter), _describe_parameter(parameter))
            sections[parameter.rich_help_panel or "Options"].append(row)
        elif isinstance(parameter, TyperArgument) and not parameter.hidden:
            sections["Arguments"].append((str(parameter.metavar), _describe_parameter(parameter)))
    sections[GENERAL_SECTION].append(("-h, --help", "Show the help text and exit."))
    return {title: rows for title, rows in sections.items() if rows}


def _write_help_sections(command: TyperCommand | TyperGroup, formatter: Any) -> None:
    for title, rows in collect_help_sections(command).items():
        with formatter.section(title):
            formatter.write_dl(rows)


def _write_examples(command: TyperCommand | TyperGroup, formatter: Any) -> None:
    """Write the epilog's lines without wrapping, so that they can be pasted into a shell."""
    with formatter.section("Examples"):
        for line in str(command.epilog).splitlines():
            formatter.write(f"{' ' * formatter.current_indent}{line}\n")


class RootCommand(TyperGroup):
    """The `ksurf` command group."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        self.format_commands(ctx, formatter)
        _write_help_sections(self, formatter)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(self, formatter)


class Subcommand(TyperCommand):
    """A command of `ksurf`. Its epilog holds one example per line."""

    # Parameters whose option takes several space-separated values, like argparse's nargs="+".
    variadic_parameters: ClassVar[tuple[str, ...]] = ()

    @property
    def visible_arguments(self) -> list[TyperArgument]:
        return [parameter for parameter in self.params if isinstance(parameter, TyperArgument) and not parameter.hidden]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(argument.metavar) for argument in self.visible_arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_help_sections(self, formatter)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(self, formatter)

    def invoke(self, ctx: Any) -> Any:
        start_time = time.perf_counter()
        import_nibabel_without_pydicom()
        try:
            return super().invoke(ctx)
        finally:
            terminal.print_info(f"{self.name} took {terminal.format_duration(time.perf_counter() - start_time)}")

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`. An unknown choice is invalid input (exit code 1), not a syntax error (exit code 2)."""
        try:
            return super().parse_args(ctx, list(self._normalize_arguments(args)))
        except typer.BadParameter as error:
            # The subclass for a missing parameter remains a syntax error.
            if type(error) is not typer.BadParameter or not _get_choices(error.param):
                raise
            reason = error.message.removeprefix("Value error, ")  # Pydantic adds this prefix
            raise KsurfError(f"invalid value for {cast(Any, error.param).get_error_hint()}: {reason}") from error

    def _find_valued_option(self, name: str) -> TyperOption | None:
        options = (parameter for parameter in self.params if isinstance(parameter, TyperOption))
        return next((option for option in options if normalize_token(name) in option.opts and not option.is_flag), None)

    def _normalize_arguments(self, arguments: list[str]) -> Iterator[str]:
        """Rewrite `arguments` so that each value has its own option name, as Typer requires.

        A positional value beyond the command's own arguments belongs to the last variadic option before it.
        """
        free_positional_count = len(self.visible_arguments)
        variadic_name = None
        tokens = iter(arguments)
        for token in tokens:
            name, separator, attached_value = token.partition("=")
            option = self._find_valued_option(name)
            if token == "--":
                yield token
                yield from tokens
            elif option is not None:
                value = attached_value if separator else next(tokens, None)
                yield from _expand_option(option, name, value) if value is not None else [token]
                if option.name in self.variadic_parameters:
                    variadic_name = name
            elif token.startswith("-"):
                yield token
            elif variadic_name is not None and free_positional_count <= 0:
                yield from (variadic_name, token)
            else:
                free_positional_count -= 1
                yield token


def _expand_option(option: TyperOption, name: str, value: str) -> Iterator[str]:
    """Yield an option's tokens. A repeatable choice may be comma-separated, and an empty choice means the default."""
    if not _get_choices(option):
        yield from (name, value)
        return
    for choice in value.split(",") if option.multiple else [value]:
        if choice:
            yield from (name, choice)
