"""Run one search on one model: propose on train, admit on validation, only then predict test."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.files import spill
from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import stratified_sample
from diverse_tf.models.members import Advance
from diverse_tf.models.rows import Columns, Rows, Scores
from diverse_tf.models.variants import Variants
from diverse_tf.search.base import Search, SearchData, latent_columns
from diverse_tf.search.checkpoint import Checkpoint, collect
from diverse_tf.search.judge import Judge
from diverse_tf.search.settings import Settings
from diverse_tf.sets.fit_checks import diagnostic_loss, note_misfit
from diverse_tf.sets.held_out import check_held_out
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, Rule, admitted


@dataclass(frozen=True, eq=False)
class Trial:
    """Hold a model and its loaded rows, to search on them and to build the set.

    Attributes:
        tester: the same variants, as they suit the test rows.
        rows: the reference on each split.
        guide: the training rows that the search sees.
        start: an interrupted run's progress, or none, with the time that loading took.
    """

    settings: Settings
    data: Data
    variants: Variants
    tester: Variants
    rows: dict[str, Rows]
    guide: Rows
    judge: Judge
    start: Checkpoint

    @classmethod
    def load(
        cls, variants: Variants, data: Data, settings: Settings, resumed: Checkpoint | None
    ) -> "Trial":
        """Run the model on each split and return the trial.

        This first pass finds the last faults in the data.
        """
        began = time.perf_counter()
        search = settings.search
        splits = [data.splits[name] for name in ("train", "val", "test")]
        variants, (train, val, test) = variants.shortened(splits)
        sample = stratified_sample(train, settings.search_rows, search.seed)
        start = resumed or Checkpoint(settings.compile)
        # The test rows have no say in the plan, whose chunks and rounding shape the search.
        variants = variants.planned([sample.inputs, val.inputs], search.candidates, start.compiler)
        is_whole = sample is train and settings.precision == "float32"
        # The cache goes first to the rows that are passed over most.
        on_val = variants.load_split(val, "val")
        on_train = guide = variants.load_split(
            train, "train", cached=is_whole and search.scores_on_train
        )
        if not is_whole:
            guide = variants.load_split(
                sample, "train", settings.precision, cached=search.scores_on_train
            )
        tester = variants.beside(test.inputs)
        rows = {"train": on_train, "val": on_val, "test": tester.load_split(test, "test")}
        loss = diagnostic_loss(variants.task, on_train, on_val)
        note_misfit(variants.task, data, "val", on_val.reference, loss=loss)
        judge = Judge.of(variants, on_val, settings.epsilon, settings.guards)
        seconds = start.seconds + time.perf_counter() - began
        start = replace(start, compiler=variants.compiler, seconds=seconds)
        return cls(settings, data, variants, tester, rows, guide, judge, start)

    @property
    def rule(self) -> Rule:
        """The rule that admits candidates."""
        return self.judge.rule

    def check_validation_rows(self) -> None:
        """Check that the validation rows are held out, before they decide who is admitted."""
        predictions = {name: rows.reference for name, rows in self.rows.items()}
        check_held_out(self.variants.task, self.data.splits, predictions)

    def search(self, folder: Path | None, advance: Advance) -> Checkpoint:
        """Run or resume the search, and return its final checkpoint. It is saved in `folder`."""
        began = time.perf_counter()
        start = self.start
        data = SearchData(self.guide, self.judge, start.columns)
        if not start.columns:
            choices = self.settings.search.choose(self.judge.knobs, data, self.rule)
            seconds = start.seconds + time.perf_counter() - began
            start = replace(start, choices=choices, seconds=seconds)

        def generations() -> Iterator[Columns]:
            search = self._chosen_search(start)
            for number, columns in enumerate(search.run(self.variants, data, self.rule)):
                if not self.judge.names <= columns.keys():
                    judged = self.judge.columns(self._modulations(columns, slice(None)))
                    columns = columns | {
                        name: column for name, column in judged.items() if name not in columns
                    }
                yield {"generation": np.full(len(columns["val_loss"]), number), **columns}
                advance(len(columns["val_loss"]))

        return collect(generations(), start, folder)

    def candidates(self, checkpoint: Checkpoint, is_judged: bool = True) -> pd.DataFrame:
        """Return the table of candidates. Unless `is_judged`, no caveat speaks of the guards."""
        table = pd.DataFrame(
            {name: column for name, column in checkpoint.columns.items() if column.ndim == 1}
        )
        z = checkpoint.columns.get("z", np.zeros((len(table), 0)))
        table["val_loss_increase"] = self.rule.rise(table["val_loss"])
        table = self.judge.reference_metrics.marked(table, admitted(self.rule, table) & is_judged)
        table = table.assign(test_loss=np.nan, test_accuracy=np.nan)
        return pd.concat([table, pd.DataFrame(z, columns=latent_columns(z.shape[1]))], axis=1)

    def admit(
        self,
        checkpoint: Checkpoint,
        table: pd.DataFrame,
        rule: AnyRule,
        folder: Path | None,
        advance: Advance,
        split: str = "test",
    ) -> RashomonSet:
        """Return the set of the candidates that `rule` admits, with their predictions on `split`.

        `table` is the one that `candidates` returns.
        """
        members = np.flatnonzero(admitted(rule, table))
        test = self.rows[split]
        labels = self.data.splits[split].labels
        loss_and_accuracy = np.full((2, len(table)), np.nan)

        def predicted() -> Iterator[np.ndarray]:
            done = 0
            for scores, probs in self._predicted(test, checkpoint, members):
                batch = members[done : done + len(probs)]
                done += len(probs)
                if labels is not None:
                    loss_and_accuracy[:, batch] = scores[:2]
                advance(len(batch))
                yield probs

        probs = spill.stacked(predicted(), (len(members), *test.reference.shape), folder)
        table = table.assign(
            **{f"{split}_loss": loss_and_accuracy[0], f"{split}_accuracy": loss_and_accuracy[1]}
        )
        task = self.variants.task
        if not task.decides:
            table = table.drop(columns=table.filter(regex="_accuracy$|_disagreement$").columns)
        rashomon_set = RashomonSet(
            table, rule, test.reference, probs, labels, None, task.threshold, task
        )
        return rashomon_set.with_rules(
            self.variants.rules_on(test, self._member_modulations(checkpoint, members))
        )

    def val_decisions(self, checkpoint: Checkpoint, members: np.ndarray) -> np.ndarray:
        """Return the validation decisions of the reference and the members, (1 + members, rows)."""
        val = self.rows["val"]
        task = self.variants.task
        batches = chain(
            [val.reference[None]], (probs for _, probs in self._predicted(val, checkpoint, members))
        )
        decisions = np.concatenate([task.compact_decisions(probs) for probs in batches])
        rule_decisions = self.variants.rules_on(val, self._member_modulations(checkpoint, members))
        for line, by_rule in zip(decisions, rule_decisions, strict=False):
            line[:] = line if by_rule is None else by_rule
        return decisions

    def facts(self, checkpoint: Checkpoint, rashomon_set: RashomonSet) -> dict[str, Any]:
        """Return the part of the summary that only a search has."""
        scored = {
            name: rows
            for name, rows in self.rows.items()
            if self.data.splits[name].labels is not None
        }
        facts = {
            "source": "search",
            "method": self.settings.method,
            **self._chosen_search(checkpoint).facts(),
            "compiler": checkpoint.compiler,
            **self.variants.facts(),
            "reference_loss": {name: rows.loss for name, rows in scored.items()},
            "reference_accuracy": {
                name: rows.accuracy for name, rows in scored.items() if self.variants.task.decides
            },
            "search_seconds": checkpoint.seconds,
        }
        return facts | self.facts_of(rashomon_set)

    def facts_of(self, rashomon_set: RashomonSet) -> dict[str, Any]:
        """Return the facts of the summary that depend on who the members are."""
        table = rashomon_set.candidates
        facts: dict[str, Any] = dict.fromkeys(("message", "holding_on_test"))
        if not len(rashomon_set):
            closest = table["val_loss_increase"].min()
            facts["message"] = self.settings.search.advice(closest, self.rule)
            if self.rule.admits(table["val_loss"]).any():
                facts["message"] = self.settings.search.if_guards_fail
        elif rashomon_set.labels is not None:
            on_test = replace(self.rule, reference_loss=self.rows["test"].loss)
            holding = on_test.admits(table["test_loss"].iloc[rashomon_set.members])
            facts["holding_on_test"] = float(holding.mean())
        return facts

    def _chosen_search(self, checkpoint: Checkpoint) -> Search:
        """Return the search, with the settings that it derived from the rows."""
        setting_names = {field.name for field in fields(self.settings.search)}
        choices = {
            name: choice for name, choice in checkpoint.choices.items() if name in setting_names
        }
        return replace(self.settings.search, **choices)

    def _modulations(self, columns: Columns, candidates: Any) -> np.ndarray:
        if "modulation" in columns:
            return columns["modulation"][candidates]
        return self.judge.knobs.modulations(columns["z"][candidates])

    def _member_modulations(
        self, checkpoint: Checkpoint, members: np.ndarray
    ) -> Iterator[np.ndarray]:
        return (self._modulations(checkpoint.columns, member[None])[0] for member in members)

    def _predicted(
        self, rows: Rows, checkpoint: Checkpoint, members: np.ndarray
    ) -> Iterator[tuple[Scores, np.ndarray]]:
        variants = self.tester if rows is self.rows["test"] else self.variants
        return variants.probabilities(rows, self._member_modulations(checkpoint, members))
