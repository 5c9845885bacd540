"""`--config FILE.toml`: flags that stand in a file. Those on the command line win."""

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
    return click.Option(
        ["--config"],
        metavar="FILE.toml",
        is_eager=True,
        expose_value=False,
        callback=_apply,
        help="Take flags from this file.",
    )


def _apply(context: click.Context, _: Any, given: str | None) -> None:
    """A key at the top serves each command that has that option. A table serves one command."""
    if given is None:
        return
    path, group = checked_path(given), context.find_root().command
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DiverseError(f"Cannot read {path} as TOML in UTF-8: {error}.") from error
    commands = getattr(group, "commands", {})
    # A flag such as --id may mean something else later on, so its first meaning counts.
    shared = {key: flag for own in reversed(commands.values()) for key, flag in _flags(own)}
    tables = {name: content.pop(name) for name in commands if isinstance(content.get(name), dict)}
    for key in content.keys() - shared.keys():
        check_choice(f"key in {path}", key.replace("_", "-"), [*shared, *commands])
    values = _by_name(content, shared, path)
    for name, table in tables.items():
        own = _by_name(table, dict(_flags(commands[name])), path)
        values |= own if commands[name] is context.command else {}
    context.default_map = values


def _flags(command: click.Command) -> Iterator[tuple[str, click.Option]]:
    """Each by its spellings, and by the name of its option in Python."""
    for flag in command.params:
        if isinstance(flag, click.Option) and flag.name != "config":
            yield from (
                (own.lstrip("-").replace("_", "-"), flag) for own in (*flag.opts, flag.name)
            )


def _by_name(
    table: Mapping[str, Any], flags: Mapping[str, click.Option], path: Path
) -> dict[Any, Any]:
    values = {}
    for key, value in table.items():
        flag = flags[check_choice(f"key in {path}", key.replace("_", "-"), flags)]
        if flag.name in values:
            raise DiverseError(f"{path} has {flag.opts[0]} twice, the second time as {key!r}.")
        items = [f"{k}={_text(own)}" for k, own in value.items()] if type(value) is dict else value
        texts = [*map(_text, items)] if flag.multiple and type(items) is list else [_text(items)]
        is_model = flag.name == "previous" and names_a_model(path.parent / str(value))
        if isinstance(flag.type, click.Path) or flag.metavar == "FILE.py:NAME" or is_model:
            texts = [str(path.parent / Path(text).expanduser()) for text in texts]
        values[flag.name] = texts if flag.multiple else texts[0]
    return values


def _text(value: Any) -> str:
    """As it would be typed."""
    if not isinstance(value, list):
        return str(value)
    csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
    return line.getvalue()
