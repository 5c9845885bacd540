"""Read predictions that were made elsewhere as probabilities, for `prepare`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.data.classes import check_class_count, encode_labels, encoded
from diverse_tf.data.columns import ColumnRoles, Feed, Slot, choose_columns
from diverse_tf.data.prepare import Settled
from diverse_tf.data.readers.folders import ReadImages, no_images
from diverse_tf.data.splits import Split, arrays_of
from diverse_tf.data.tables import EXACT_UP_TO, Table, as_texts, parse_numbers
from diverse_tf.errors import DiverseError, check_choice, listing
from diverse_tf.models.fitted.candidates import CandidateModels
from diverse_tf.models.fitted.outputs import note_only_decisions, one_hot
from diverse_tf.tasks import Classification, Regression, Task
from diverse_tf.tasks.classification import both_classes
from diverse_tf.tasks.labels import SUM_TOLERANCE

# Probabilities (rows, classes), or a table of one column that holds classes.
Prediction = np.ndarray | Table

_NOT_A_MODEL = "If that column is no model, name those that are with --columns (features=)."
_IF_QUANTITIES = "For quantities, pass --task regression (task='regression')."
_FEW_CLASSES = 10
_SAMPLE_ROWS = 200


@dataclass(frozen=True, eq=False)
class PredictionsReader:
    """This reader takes each split's x as the predictions, by model.

    If `on_test` is set, it holds the test predictions, and the test x is only shown in the report.
    """

    on_test: Any = None
    threshold: float | None = None
    top_k: float | None = None
    task: str = "auto"
    roles: ColumnRoles = field(default_factory=ColumnRoles)
    feeds: list[Feed] | None = None  # no model is there to read a column
    read_images: ReadImages = no_images

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        return replace(self, roles=roles)

    def read(self, table: Table, quiet: bool) -> Table:
        return table

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[CandidateModels]:
        """Infer one task from the stored predictions, and return them as candidates to compare.

        For each split, `x` has every model's predictions and `y` the labels or None. `classes` are
        the user's class names, if any. Decisions become probabilities of 0 and 1, with a caveat.
        Refuse models that differ in their numbers of classes or of rows.
        """
        predictions = self._predictions(
            {**x, "test": x["test"] if self.on_test is None else self.on_test}
        )
        decision_tables = {
            key: part for key, part in predictions.items() if isinstance(part, Table)
        }
        widths = {
            part.shape[1]
            for part in predictions.values()
            if not isinstance(part, Table) and part.ndim > 1
        }
        if len(widths) > 1:
            raise DiverseError(f"The models differ in their numbers of classes: {sorted(widths)}.")
        models = [name for name, split in predictions if split == "test"]
        if self.task == Regression.kind:
            task: Task = Regression()
            labels, names = encoded(y, classes)
            check_class_count(names, task)
        else:
            labels, names, count = _classes(y, decision_tables, classes, next(iter(widths), None))
            task = Classification(count)
        task = task.deciding_at(self.threshold, self.top_k, len(predictions[models[0], "test"]))
        indices = {
            key: _indices(table, names, task.width) for key, table in decision_tables.items()
        }
        only_decisions = [
            name for name in models if all((name, split) in decision_tables for split in x)
        ]
        note_only_decisions(only_decisions)

        def predict(name: Any, split: str) -> np.ndarray:
            part = predictions[name, split]
            return one_hot(indices[name, split], task.width) if isinstance(part, Table) else part

        splits = {}
        for split in x:
            rows = {name: len(predictions[name, split]) for name in models}
            shown = arrays_of(x[split]) if split == "test" and self.on_test is not None else ()
            _check_rows(split, rows | ({"x": len(shown[0])} if shown else {}))
            targets = None if y[split] is None else task.targets(labels[split], f"{split} y")
            # With no features to show, one model's predictions give the split its length.
            first_predictions: Any = indices.get((models[0], split), predictions[models[0], split])
            splits[split] = Split(shown or (first_predictions,), targets)
        return Settled(CandidateModels(models, task, predict, only_decisions), task, splits, names)

    def _predictions(self, by_split: Mapping[str, Any]) -> dict[tuple[Any, str], Prediction]:
        """Return the predictions by (model, split).

        They are a regression's values, a matrix of probabilities, or a `Table` of decisions. The
        models are those of the test split, and the validation split must have them all.
        """
        columns = {split: self._by_model(part, split) for split, part in by_split.items()}
        models = list(columns["test"])
        if missing := [name for name in models if name not in columns.get("val", models)]:
            raise DiverseError(f"val has no predictions of {listing(missing)}.")
        task = check_choice("task", self.task, ("auto", Classification.kind, Regression.kind))
        read = _quantities if task == Regression.kind else _read
        return {
            (name, split): read(name, columns[split][name], split)
            for split in columns
            for name in models
        }

    def _by_model(self, part: Any, split: str) -> dict[Any, Any]:
        """Return one split's predictions by the models' names, without reading them yet.

        `part` is a table with a column for each model, a mapping by name, or a sequence, whose
        models are named by position. An array with more models than rows is refused as likely
        transposed.
        """
        if isinstance(part, Table):
            [feed] = choose_columns([Slot("", None, is_text=True)], part, self.roles)
            return {name: part.only([name]) for name in feed.columns}
        if isinstance(part, Mapping):
            return {str(name): values for name, values in part.items()}
        if not isinstance(part, list | tuple | np.ndarray):
            raise DiverseError(f"With predictions, pass {split}=(predictions, y), for each model.")
        if isinstance(part, np.ndarray) and (part.ndim < 2 or len(part) > part.shape[1]):
            raise DiverseError(
                "One array of predictions must be (models, rows) or (models, rows, classes), "
                f"not {part.shape}. For a column per model, pass a DataFrame."
            )
        return {str(name): values for name, values in enumerate(part)}


def read_predictions(
    name: str, values: Any, split: str, task: Task, names: Any
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return one model's decisions under a known task, and its predictions if `values` are those.

    `values` are the user's, for the model `name` on this `split`, and `names` are the classes'
    names or None. Outside classification, values that are all 0 or 1 are taken to be decisions
    already.
    """
    if isinstance(task, Classification):
        parsed = _read(name, values, split)
    else:
        parsed = numbers = _quantities(name, values, split)
        if np.isin(numbers, (0, 1)).all():
            return numbers.astype(int), None
    if isinstance(parsed, Table):
        return _indices(parsed, names, task.width), None
    if parsed.shape[1:] != task.shape:
        raise DiverseError(f"{name!r} has {parsed.shape[1]} classes, but the model {task.width}.")
    return task.decide(parsed), parsed


def _quantities(name: Any, values: Any, split: str) -> np.ndarray:
    values = values.numbers([name]) if isinstance(values, Table) else values
    return Regression().targets(values, f"The {split} predictions of model {name!r}")


def _read(name: Any, values: Any, split: str) -> Prediction:
    """Return one classifier's predictions as probabilities, or as a `Table` of its decisions.

    A matrix holds probabilities. A column of whole numbers or text holds decisions, and any other
    the probability of class 1. `name` is the model's.
    """
    if not isinstance(values, Table):
        if np.ndim(values) == 2 and np.shape(values)[1] > 1:
            return _matrix(name, values, split)
        if np.ndim(values) not in (1, 2) or not np.size(values):
            raise DiverseError(f"Model {name!r} needs a value or a vector for each {split} row.")
        values = Table(split, pd.DataFrame({name: np.ravel(values)}))
    sample = values.cells[name].head(_SAMPLE_ROWS)
    # It is text unless most of it reads as numbers, with either decimal mark.
    if not any(parse_numbers(sample, mark).notna().mean() > 0.5 for mark in ".,"):
        return values
    numbers = values.numbers([name]).to_numpy()[:, 0]
    if (numbers % 1 == 0).all():
        return values
    if (outside := (numbers < 0) | (numbers > 1)).any():
        row = int(outside.argmax())
        raise DiverseError(
            f"{values.cell(row, name)} is {numbers[row]:g}: neither a class nor a probability "
            f"from 0 to 1. Turn logits or percentages into probabilities. {_IF_QUANTITIES} "
            + _NOT_A_MODEL
        )
    return both_classes(numbers)


def _matrix(name: Any, values: Any, split: str) -> np.ndarray:
    """Return a model's probabilities as floats, (rows, classes). Refuse any invalid row."""
    try:
        probs = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise DiverseError(f"The probabilities of model {name!r} are not numbers.") from error
    is_valid = (probs >= 0).all(axis=1) & (np.abs(probs.sum(axis=1) - 1) <= SUM_TOLERANCE)
    if not is_valid.all():
        raise DiverseError(
            f"Row {is_valid.argmin()} of model {name!r} on {split} does not hold probabilities: "
            "they must be free of NaN, non-negative and sum to 1. Apply a softmax to logits."
        )
    return probs


def _classes(
    y: Mapping[str, Any], decision_tables: Mapping[Any, Table], classes: Any, width: int | None
) -> tuple[dict[Any, Any], list[str] | None, int]:
    """Return the labels as indices, the classes' names, and their number.

    `width` is that of the probabilities, if there are any. Without labels, the decisions show which
    classes there are.
    """
    label_sources = {split: part for split, part in y.items() if part is not None}
    if not label_sources and classes is None:
        label_sources = {
            f"{split} {name}": _plausible(table) for (name, split), table in decision_tables.items()
        }
    if classes is None and width is None:
        classes = _numbers_among(list(label_sources.values()))
    labels, names = encoded(label_sources, classes)
    count = width or len(names or ())
    check_class_count(names, Classification(count))
    if count < 2:
        raise DiverseError(
            f"There is only the class {listing(names or ())}. List all with --classes (classes=)."
        )
    # Names that are only the classes' positions count as no names.
    return labels, None if names == [*map(str, range(count))] else names, count


def _plausible(decisions: Table) -> Table:
    """Return a column of decisions as it is. Refuse one with too many values to be classes."""
    if (count := decisions.cells.iloc[:, 0].nunique()) > max(_FEW_CLASSES, len(decisions) / 2):
        raise DiverseError(
            f"{decisions.source}: column {decisions.cells.columns[0]!r} has {count:,} different "
            f"values in {len(decisions):,} rows, too many for classes. {_NOT_A_MODEL}"
        )
    return decisions


def _numbers_among(labels: list[Any]) -> list[Any] | None:
    """Return the sorted classes if the labels are numbers, or None if they are text.

    `labels` has an array or a `Table` for each source of labels. Text is left to be sorted as in
    any audit. Refuse fractions, which are quantities.
    """
    # The chained comparison asks for a matrix with at least two columns.
    if not isinstance(labels[0], Table) and np.ndim(labels[0]) == 2 < np.shape(labels[0])[1] + 1:
        return list(range(np.shape(labels[0])[1]))  # one-hot
    columns = [part.cells if isinstance(part, Table) else part for part in labels]
    distinct = pd.Series([value for part in columns for value in pd.unique(np.ravel(part))])
    numbers = parse_numbers(distinct, getattr(labels[0], "decimal", "."))
    if numbers.isna().any():
        return None
    if (numbers % 1 != 0).any():
        raise DiverseError(f"The labels are not whole numbers. {_IF_QUANTITIES}")
    # Floats cannot tell such large numbers apart, so they stay text.
    if numbers.abs().max() >= EXACT_UP_TO:
        return sorted(set(as_texts(distinct)), key=Decimal)
    return [0, 1] if numbers.isin([0, 1]).all() else sorted(set(numbers))


def _indices(decisions: Table, names: list[str] | None, count: int) -> np.ndarray:
    """Return a column of decisions as class indices. Refuse a value that is no class.

    `names` are those of the `count` classes, or None. Where they are words but the decisions are
    numbers, those count the classes from 0.
    """
    [column] = decisions.cells.columns
    are_words = names is not None and parse_numbers(pd.Series(names), ".").isna().any()
    if names is None or (are_words and decisions.is_numeric(column)):
        names = [*map(str, range(count))]
    # Each distinct value is encoded once, and `codes` spreads the result over the rows.
    codes, _ = pd.factorize(texts := as_texts(decisions.cells[column]))
    try:
        distinct, _ = encode_labels({"": decisions.where(~texts.duplicated().to_numpy())}, names)
    except DiverseError as error:
        raise DiverseError(
            f"{error} {_NOT_A_MODEL} If a class is missing, list all with --classes (classes=)."
        ) from error
    return distinct[""][codes]


def _check_rows(split: str, rows: Mapping[Any, int]) -> None:
    """Refuse a split for which the numbers of `rows`, given by model, are not all the same."""
    first, *others = rows
    if mismatched := [name for name in others if rows[name] != rows[first]]:
        raise DiverseError(
            f"On {split}, {first!r} has {rows[first]:,} rows, "
            f"but {mismatched[0]!r} {rows[mismatched[0]]:,}."
        )
