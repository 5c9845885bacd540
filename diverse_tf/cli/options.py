"""Build the flags: those of the declared options, and those that only commands have."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from diverse_tf.cli.output import json_option
from diverse_tf.cli.values import FORMS
from diverse_tf.data.options import REQUIRED, DataOptions, Option, declared
from diverse_tf.errors import checked_path
from diverse_tf.workflows.options import ProgressOption

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _UsablePath(click.Path):
    """Converts a path after `checked_path` has accepted it."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(checked_path(value), param, ctx)


PATH = _UsablePath(path_type=Path)


def together(*options: Decorator) -> Decorator:
    """Combine several click decorators into one, which keeps their order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


loading_options = together(
    click.option(
        "--custom-objects",
        type=PATH,
        multiple=True,
        metavar="FILE.py",
        help="Run this file for the custom layers and functions that it defines.",
    ),
    click.option(
        "--unsafe", is_flag=True, help="Run Python code stored in the model file (Lambda layers)."
    ),
)
run_options = together(
    loading_options,
    click.option(
        "--model",
        "models",
        multiple=True,
        metavar="FILE.py:NAME",
        help="The audited model, if RUN lacks it or holds only its weights, as for PyTorch.",
    ),
)
reading_options = together(
    click.option("--decimal", default=".", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--skip-rows", type=click.IntRange(0), help="Lines above the header."),
    click.option("--encoding", default="utf-8", help="The encoding of the text."),
    click.option("--sheet", help="The sheet of a workbook.  [default: the first visible]"),
    click.option(
        "--header/--no-header",
        default=None,
        help="Without one, the columns are 0, 1, ...  [default: one that is not data]",
    ),
)


def flags(kind: Any, *only: str, **changes: Mapping[str, Any]) -> Decorator:
    """Return a decorator that adds a flag for each option that `kind` declares, or `only` some.

    `changes` holds click's settings, by the name of the option.
    """
    options = {name: option for name, option in declared(kind).items() if not only or name in only}
    decorators = [
        _flag(name, option, changes.get(name, {}))
        for name, option in options.items()
        if option.typed
    ]
    return together(*decorators)


def _flag(name: str, option: Option, changes: Mapping[str, Any]) -> Decorator:
    """Return the click option for one declared option. `changes` overrides click's settings.

    `option.typed` says how the value is typed: `bool` for a switch, a list of choices, a Python
    type, or a form such as "A,B", which the help shows and `FORMS` parses.
    """
    dashed = name.replace("_", "-")
    typed = option.typed
    default = option.default
    settings: dict[str, Any] = {"help": option.help.replace("`", ""), "default": default}
    spellings = option.flags or (f"--{dashed}",)
    if typed is bool:
        settings["is_flag"] = True
        spellings = spellings if default is False else (f"--{dashed}/--no-{dashed}",)
    elif isinstance(typed, str):
        parse = FORMS.get(typed, lambda text: text)
        settings |= {"metavar": typed, "multiple": typed.endswith("...")}
        settings |= {"type": PATH if typed in ("DIR", "FILE") else str}
        # The default goes through the parser too, so it must be text.
        if default is not None:
            settings["default"] = str(default) if default != () else ""
        settings["callback"] = lambda _, __, text: None if text is None else parse(text)
    else:
        settings["type"] = click.Choice(typed) if isinstance(typed, list) else typed
    settings |= changes
    if default is REQUIRED or settings.get("required"):
        settings["required"] = True
        del settings["default"]
    return click.option(*settings.pop("flags", spellings), name, **settings)


progress_option = flags(ProgressOption)
new_rows_options = together(
    click.option("--overwrite", is_flag=True, help="Replace that file if it exists."),
    flags(DataOptions, "preprocess"),
    reading_options,
    run_options,
    progress_option,
    json_option,
)
file_options = together(
    click.option("--val", type=PATH, metavar="TABLE|DIR", help="Rows that decide membership."),
    click.option("--test", type=PATH, metavar="TABLE|DIR", help="Rows to measure on."),
    reading_options,
    loading_options,
    json_option,
)
model_and_data = together(
    click.argument("model", type=PATH),
    click.argument("data", type=PATH, required=False),
    click.option(
        "--train", type=PATH, metavar="TABLE|DIR", help="In place of DATA: the training rows."
    ),
    file_options,
)
