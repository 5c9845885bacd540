"""How an option is declared, and those that say what is what in the user's data.

A declaration is a key of a `TypedDict`, which editors read. The signature and the docstring that
`help` shows, the check, the flag, the key in a config file and the docs' table follow from it.
"""

import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, wraps
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar, cast, get_args, get_type_hints

from diverse_tf.errors import check_choice

REQUIRED: Any = inspect.Parameter.empty

Verb = TypeVar("Verb", bound=Callable[..., Any])


class Option(NamedTuple):
    """
    Attributes:
        typed: how it is typed after its flag: a type, or one of the forms in `cli/values.py`.
            None if it has no flag.
        check: from its name and a value to the value that a run records. It is not asked about a
            None that is the default.
        flags: its spellings, unless that is just its name.
        brings: from a value to the names of further options, which that one has.
    """

    default: Any
    help: str
    typed: Any = str
    check: Callable[[str, Any], Any] | None = None
    flags: tuple[str, ...] = ()
    brings: Callable[[Any], Collection[str]] | None = None


class DataOptions(TypedDict, total=False):
    target: Annotated[
        str | Sequence[str] | None,
        Option(None, "The column of labels, or a column for each of several labels.", "COLUMN"),
    ]
    features: Annotated[
        Sequence[str] | None,
        Option(None, "The columns of a model that takes one matrix. Default: the rest.", "A,B"),
    ]
    split: Annotated[
        str | None,
        Option(None, "For a single table: the column that says train, val or test.", "COLUMN"),
    ]
    ids: Annotated[
        Any, Option(None, "The column that names the test rows.", "COLUMN", flags=("--id",))
    ]
    groups: Annotated[
        Any, Option(None, "The columns to report by.", "COLUMN...", flags=("--group",))
    ]
    val_groups: Annotated[
        Any, Option(None, "The validation rows' groups, if `groups` holds values.", None)
    ]
    train_groups: Annotated[
        Any, Option(None, "Likewise the training rows', which a fairer model needs.", None)
    ]
    classes: Annotated[
        Sequence[Any] | None,
        Option(None, "The labels in the model's order. Default: sorted.", "A,B"),
    ]
    preprocess: Annotated[
        Any,
        Option(
            None,
            "A fitted transformer, or a function from a table to the model's input.",
            "FILE.py:NAME",
        ),
    ]
    image_size: Annotated[
        int | Sequence[int] | None,
        Option(None, "For folders of images, if the model takes any size.", "SIDE|H,W"),
    ]
    divide_by: Annotated[
        float | None, Option(None, "What to divide x by, such as 255 for pixels.", float)
    ]
    weights: Annotated[
        str | None,
        Option(None, "The column that says how much each row counts in the loss.", "COLUMN"),
    ]
    class_weight: Annotated[
        Mapping[Any, float] | None, Option(None, "The same by class, as for `fit`.", "NO=1,YES=8")
    ]
    bins: Annotated[
        Mapping[str, Any] | None,
        Option(None, "Where to cut a numeric group. Default: at its quartiles.", "AGE=25,45..."),
    ]


@cache
def declared(kind: Any) -> dict[str, Option]:
    hints = get_type_hints(kind, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}


def filled(kind: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `kind` declares, with the defaults of the ones that were left out."""
    return {name: options.get(name, own.default) for name, own in declared(kind).items()}


def checked(kind: Any, given: Mapping[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
    """`also` are other names that the user may have meant."""
    known, options = declared(kind), dict(given)
    for name, option in known.items():
        value = given.get(name)
        is_left_out = name not in given or (value is None and option.default is None)
        if option.check and (not is_left_out or option.default is REQUIRED):
            options[name] = option.check(name, value)
        if option.brings and name in given:
            also = [*also, *option.brings(options[name])]
    for name in given:
        check_choice("option", name, [*known, *also])
    return options


def takes_options(verb: Verb) -> Verb:
    """For a function that ends in `**options: Unpack[...]`. It gets them checked, and only those
    that were given. Its `options` attribute is their `TypedDict`."""
    signature = inspect.signature(verb)
    *others, rest = signature.parameters.values()
    [kind], own = get_args(rest.annotation), {parameter.name for parameter in others}

    @wraps(verb)
    def checking(*args: Any, **given: Any) -> Any:
        arguments = {name: given.pop(name) for name in own & given.keys()}
        return verb(*args, **arguments, **checked(kind, given, own))

    types, lines = get_type_hints(kind), ["Other Parameters:"]
    for name, option in declared(kind).items():
        keyword = inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default)
        others.append(keyword.replace(annotation=types[name]))
        lines.append(textwrap.fill(f"    {name}: {option.help}", 96, subsequent_indent=" " * 8))
    checking.__doc__ = "\n".join([inspect.getdoc(verb) or "", "", *lines])
    vars(checking).update(__signature__=signature.replace(parameters=others), options=kind)
    return cast(Verb, checking)
