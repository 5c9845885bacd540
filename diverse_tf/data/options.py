"""Define how an option is declared, and declare those that describe the user's data.

A declaration is a key of a `TypedDict`, which editors read. The signature and the docstring that
`help` shows, the check, the flag, the key in a config file and the docs' table follow from it.
"""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from itertools import pairwise
from typing import Annotated, Any, TypedDict, TypeVar, cast, get_args, get_type_hints

from diverse_tf.errors import check_choice

REQUIRED: Any = inspect.Parameter.empty

Verb = TypeVar("Verb", bound=Callable[..., Any])


@dataclass(eq=False)
class Option:
    """Declares one option: its default, its check and its form on the command line.

    Attributes:
        typed: how it is typed after its flag: a type, or one of the forms in `cli/values.py`.
            None if it has no flag.
        check: from its name and a value to the value that a run records. It is not asked about a
            None that is the default.
        flags: its spellings, unless that is just its name.
        brings: from a value to the names of further options, which that one has.
    """

    default: Any
    typed: Any = str
    check: Callable[[str, Any], Any] | None = None
    flags: tuple[str, ...] = ()
    brings: Callable[[Any], Collection[str]] | None = None
    help: str = ""


class DataOptions(TypedDict, total=False):
    """Declares the options that say what is what in the user's data."""

    target: Annotated[str | Sequence[str] | None, Option(None, "COLUMN")]
    """The label column, or one column per label for a multi-label model."""
    features: Annotated[Sequence[str] | None, Option(None, "A,B")]
    """The input columns, in order, if the model takes one matrix. Default: all the others."""
    split: Annotated[str | None, Option(None, "COLUMN")]
    """If all splits are in one table: the column that says train, val or test."""
    ids: Annotated[Any, Option(None, "COLUMN", flags=("--id",))]
    """The column that identifies each test row."""
    clusters: Annotated[Any, Option(None, "COLUMN")]
    """The column that marks related rows, such as a customer, or none. Default: repeated ids."""
    groups: Annotated[Any, Option(None, "COLUMN...", flags=("--group",))]
    """The columns to break the results down by, such as sex. With arrays: the test rows' values."""
    val_groups: Annotated[Any, Option(None, None)]
    """The validation rows' group values, if `groups` holds values and not column names."""
    train_groups: Annotated[Any, Option(None, None)]
    """The training rows' group values, if `groups` holds values. A fairer model needs them."""
    classes: Annotated[Sequence[Any] | None, Option(None, "A,B")]
    """The class labels in the order of the model's outputs. Default: sorted."""
    favourable: Annotated[Any, Option(None, "DECISION")]
    """The decision that people want, such as approved. Group rates count this decision."""
    preprocess: Annotated[Any, Option(None, "FILE.py:NAME")]
    """A fitted transformer, or a function from a table to the model's input."""
    image_size: Annotated[int | Sequence[int] | None, Option(None, "SIDE|H,W")]
    """The size to resize a folder's images to, if the model accepts any size."""
    divide_by: Annotated[float | None, Option(None, float)]
    """A number to divide the inputs by, such as 255 for pixels."""
    weights: Annotated[str | None, Option(None, "COLUMN")]
    """The column of sample weights for the loss."""
    class_weight: Annotated[Mapping[Any, float] | None, Option(None, "NO=1,YES=8")]
    """The weight of each class in the loss, by class name or index."""
    bins: Annotated[Mapping[str, Any] | None, Option(None, "AGE=25,45...")]
    """The edges at which to cut a numeric group column into ranges. Default: its quartiles."""


@cache
def declared(kind: Any) -> dict[str, Option]:
    """Return the options that the `TypedDict` `kind` declares, by name."""
    hints = get_type_hints(kind, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}


def read_help(module: str) -> None:
    """Set the help of a module's options from their keys' docstrings, where editors look for it."""
    source: Any = ast.parse(inspect.getsource(sys.modules[module]))
    for class_node in (node for node in source.body if isinstance(node, ast.ClassDef)):
        for key, docstring in pairwise(cast(Any, class_node.body)):
            if isinstance(key, ast.AnnAssign) and isinstance(docstring, ast.Expr):
                options = declared(getattr(sys.modules[module], class_node.name))
                options[ast.unparse(key.target)].help = ast.literal_eval(docstring.value)


def filled(kind: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that `kind` declares, with defaults for the ones that were left out."""
    return {name: options.get(name, option.default) for name, option in declared(kind).items()}


def checked(kind: Any, given: Mapping[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
    """Return the `given` options with their values checked, and refuse an unknown name.

    `kind` is the `TypedDict` that declares them. No defaults are filled in. Names in `also` are
    allowed too, as are those that a value `brings`, such as the settings of the chosen search.
    """
    declarations = declared(kind)
    options = dict(given)
    for name, option in declarations.items():
        value = given.get(name)
        is_left_out = name not in given or (value is None and option.default is None)
        if option.check and (not is_left_out or option.default is REQUIRED):
            options[name] = option.check(name, value)
        if option.brings and name in given:
            also = [*also, *option.brings(options[name])]
    for name in given:
        check_choice("option", name, [*declarations, *also])
    return options


def takes_options(verb: Verb) -> Verb:
    """Decorate a function that ends in `**options: Unpack[...]`.

    The function gets its options checked, and only those that were given. Its signature and
    docstring list them all, and its `options` attribute is their `TypedDict`.
    """
    signature = inspect.signature(verb)
    *parameters, var_keyword = signature.parameters.values()
    [kind] = get_args(var_keyword.annotation)
    parameter_names = {parameter.name for parameter in parameters}

    @wraps(verb)
    def checking(*args: Any, **keywords: Any) -> Any:
        arguments = {name: keywords.pop(name) for name in parameter_names & keywords.keys()}
        return verb(*args, **arguments, **checked(kind, keywords, parameter_names))

    types = get_type_hints(kind)
    lines = ["Other Parameters:"]
    for name, option in declared(kind).items():
        keyword = inspect.Parameter(name, var_keyword.KEYWORD_ONLY, default=option.default)
        parameters.append(keyword.replace(annotation=types[name]))
        lines.append(textwrap.fill(f"    {name}: {option.help}", 96, subsequent_indent=" " * 8))
    checking.__doc__ = "\n".join([inspect.getdoc(verb) or "", "", *lines])
    vars(checking).update(__signature__=signature.replace(parameters=parameters), options=kind)
    return cast(Verb, checking)


read_help(__name__)
