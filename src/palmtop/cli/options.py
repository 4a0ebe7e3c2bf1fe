"""Makes click's options for the flags that commands share, which `palmtop.flags` declares.

An option that is not given arrives as None, so that a preset or a `--config` file can fill it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from palmtop.errors import SettingsError
from palmtop.flags import FLAGS, Flag, Kind, long_form
from palmtop.reports.kinds import COMMON_FORMATS

Command = TypeVar("Command", bound=Callable[..., Any])

DEVICES = "local|adb:SERIAL|ssh:HOST"
POSITIVE = click.IntRange(min=1)
ABOVE_ZERO = click.FloatRange(min=0, min_open=True)


class _PlainOption(click.Option):
    def get_help_extra(self, ctx: click.Context) -> Any:
        """Show `[default: 128]` where click would show `[default: (128); x>=1]`."""
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        return extra | {"default": self.show_default} if isinstance(self.show_default, str) else extra


option = partial(click.option, cls=_PlainOption)


def _check_value(flag: Flag, context: click.Context, parameter: click.Parameter, value: Any) -> Any:
    """Refuse a mistyped name or a malformed pair. A real name that cannot run is refused later, with the reason."""
    if value is None or value == ():
        return None
    if flag.choices:
        click.Choice(list(flag.choices())).convert(value, parameter, context)
    if flag.parse:
        try:
            flag.parse(value)
        except SettingsError as error:
            raise click.UsageError(str(error)) from None
    return value


def _option_for(keyword: str, flag: Flag) -> Callable[[Command], Command]:
    names = [flag.short, long_form(keyword)] if flag.short else [long_form(keyword)]
    if flag.kind is Kind.SWITCH:
        return option(*names, is_flag=True, default=None, help=flag.help)
    listed_choices = f"[{'|'.join(flag.choices())}]" if flag.choices else None
    return option(
        *names,
        type=POSITIVE if flag.kind is Kind.COUNT else str,
        multiple=flag.kind is Kind.PAIRS,
        callback=partial(_check_value, flag),
        metavar=flag.metavar or listed_choices,
        show_default=flag.shown_default,
        help=flag.help,
    )


def shared(*keywords: str, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command the named flags of `FLAGS` or, if none is named, all of them but those in `without`."""

    def decorate(command: Command) -> Command:
        for keyword in reversed(keywords or FLAGS):
            if keyword not in without:
                command = _option_for(keyword, FLAGS[keyword])(command)
        return command

    return decorate


device = option("--device", metavar=DEVICES, help="Where it runs: here, or the one phone with -p android.")
max_memory = option(
    "--max-memory", type=POSITIVE, metavar="MB", show_default="the platform's", help="The memory budget."
)


def output(default: str | None = None, formats: tuple[str, ...] = COMMON_FORMATS) -> Callable[[Command], Command]:
    """Give a command `-o` and `-f`. `default` is only shown in the help: `output.destination` applies it."""
    path = option(
        "-o", "--output", metavar="PATH", show_default=default or False, help="The file to save, or - for stdout."
    )
    kind = option("-f", "--format", type=click.Choice(formats), help="By default, the output's suffix.")
    return lambda command: path(kind(command))
