"""What the docs show: the public names with their arguments, and the commands with their flags.

At a release, `python -m tests.released.surface` records it in surface.json.
"""

import dataclasses
import importlib
import inspect
import json
import re
from pathlib import Path

import diverse_tf as dv
from diverse_tf.cli import main

RECORD = Path(__file__).with_name("surface.json")
MODULES = ("film.layer", "ranking", "report.figures", "report.ranking_figures")
MODULES += ("report.sweep_figures",)


def arguments(function):
    """[name, how it may be passed, default] for each public argument."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def described(name, value):
    yield name, arguments(value) if inspect.isroutine(value) or inspect.isclass(value) else []
    if inspect.isclass(value):
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        for member in sorted(
            {
                *(k for own in value.__mro__[:-1] for k in vars(own)),
                *(field.name for field in fields),
            }
        ):
            if not member.startswith("_"):
                method = getattr(value, member, None)
                yield f"{name}.{member}", arguments(method) if callable(method) else []


def names():
    modules = {"dv": dv, "dv.metrics": dv.metrics}
    modules |= {name: importlib.import_module(f"diverse_tf.{name}") for name in MODULES}
    for path, module in modules.items():
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_") and not inspect.ismodule(value := getattr(module, name)):
                if inspect.isclass(value) and issubclass(value, Exception):
                    yield f"{path}.{name}", []
                else:
                    yield from described(f"{path}.{name}", value)


def flags():
    for name, command in main.commands.items():
        positional = [p for p in command.params if p.param_type_name == "argument"]
        for parameter in command.params:
            facts = parameter.to_info_dict()
            kept = [facts["type"]["name"], facts["required"], facts["multiple"], facts["default"]]
            spellings = [*facts["opts"], *facts["secondary_opts"]]
            if parameter in positional:
                spellings = [f"argument {positional.index(parameter)}"]
            for flag in spellings:
                yield f"{name} {flag}", kept


if __name__ == "__main__":
    root = RECORD.parents[2]
    pages = [*root.glob("docs/**/*.md"), *root.glob("notebooks/*.ipynb")]
    shown = {word for page in pages for word in re.findall(r"\w+", page.read_text("utf-8"))}
    kept = [
        (k, v) for k, v in names() if k.startswith(("dv.", "film.")) or k.split(".")[-1] in shown
    ]
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in [*kept, *flags()])
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
