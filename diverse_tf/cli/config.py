"""Read flags from a file, with `--config FILE.toml`. Those on the command line win."""

import csv
import io
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from diverse_tf.cli.inputs import names_a_model
from diverse_tf.errors import DiverseError, check_choice, checked_path


def config_option() -> click.Option:
    """Return a new `--config` option, which sets a command's defaults from a TOML file."""
    return click.Option(
        ["--config"],
        metavar="FILE.toml",
        is_eager=True,
        expose_value=False,
        callback=_apply,
        help="Take flags from this file.",
    )


def _apply(context: click.Context, _: Any, file: str | None) -> None:
    """Set the command's defaults from the file.

    A key at the top serves each command that has that option. A table serves one command.
    """
    if file is None:
        return
    path = checked_path(file)
    group = context.find_root().command
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DiverseError(f"Cannot read {path} as TOML in UTF-8: {error}.") from error
    commands = getattr(group, "commands", {})
    # A flag such as --id may mean something else later on, so its first meaning counts.
    shared = {key: flag for command in reversed(commands.values()) for key, flag in _flags(command)}
    tables = {name: content.pop(name) for name in commands if isinstance(content.get(name), dict)}
    # Refuse an unknown key. It may be a misspelt command, so those are suggested too.
    for key in content.keys() - shared.keys():
        check_choice(f"key in {path}", key.replace("_", "-"), [*shared, *commands])
    defaults = _by_name(content, shared, path)
    # Every command's table is checked, but only that of the running command applies.
    for name, table in tables.items():
        command_defaults = _by_name(table, dict(_flags(commands[name])), path)
        if commands[name] is context.command:
            defaults |= command_defaults
    context.default_map = defaults


def _flags(command: click.Command) -> Iterator[tuple[str, click.Option]]:
    """Yield each flag under each of its spellings, and under its name in Python."""
    for flag in command.params:
        if isinstance(flag, click.Option) and flag.name != "config":
            yield from (
                (spelling.lstrip("-").replace("_", "-"), flag)
                for spelling in (*flag.opts, flag.name)
            )


def _by_name(
    table: Mapping[str, Any], flags: Mapping[str, click.Option], path: Path
) -> dict[Any, Any]:
    """Return the values of a TOML table as they would be typed, by each option's Python name.

    `flags` has the options by each of their spellings. An unknown or repeated key is refused. A
    path among the values is taken as relative to the config file, `path`.
    """
    defaults = {}
    for key, value in table.items():
        flag = flags[check_choice(f"key in {path}", key.replace("_", "-"), flags)]
        if flag.name in defaults:
            raise DiverseError(f"{path} has {flag.opts[0]} twice, the second time as {key!r}.")
        if type(value) is dict:
            entries = [f"{name}={_text(entry)}" for name, entry in value.items()]
        else:
            entries = value
        if flag.multiple and type(entries) is list:
            texts = [*map(_text, entries)]
        else:
            texts = [_text(entries)]
        # --previous is a path only if it names a model's file.
        is_model = flag.name == "previous" and names_a_model(path.parent / str(value))
        if isinstance(flag.type, click.Path) or flag.metavar == "FILE.py:NAME" or is_model:
            texts = [str(path.parent / Path(text).expanduser()) for text in texts]
        defaults[flag.name] = texts if flag.multiple else texts[0]
    return defaults


def _text(value: Any) -> str:
    """Return a TOML value as it would be typed after its flag."""
    if not isinstance(value, list):
        return str(value)
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(value)
    return line.getvalue()
