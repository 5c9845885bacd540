"""Estimate how far each figure of multiplicity would move with other test rows and members."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import Z, wilson
from diverse_tf.data.files.spill import each
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.task import METRICS, OF_DECISIONS

FEW_MEMBERS = 10

# The jackknife leaves out runs of neighbours, since a search's members depend on those before them.
_BLOCKS = 10
_MAX_LATE_SHARE = 0.05


def intervals(rashomon_set: RashomonSet, are_drawn: bool) -> dict[str, Any]:
    """Return the summary's 95% intervals, and whether the main figure has levelled off.

    Each interval allows for the draw of the test rows. If the members `are_drawn`, as a sample of
    the models that might have been found, a jackknife over them widens it. `late_share` is then the
    share of the main figure that the later half of the members added, and the figure has levelled
    off if that is small and there are enough members.
    """
    facts = dict.fromkeys([*(f"{name}_interval" for name in METRICS), "late_share", "levelled_off"])
    if not rashomon_set.is_measured:
        return facts
    task = rashomon_set.task
    samples = rashomon_set.samples
    figures = rashomon_set.metrics()
    member_margins = dict.fromkeys(task.metrics, 0.0)
    if are_drawn:
        blocks = _Blocks(rashomon_set)
        count = blocks.count
        member_margins = blocks.margins()
        half = -(-count // 2)  # rounded up
        whole, early = (
            blocks.figures(np.arange(count) < kept_blocks) for kept_blocks in (count, half)
        )
        main_metric = task.metrics[0]
        late_share = (
            float(1 - early[main_metric] / whole[main_metric]) if whole[main_metric] else 0.0
        )
        facts |= {
            "late_share": late_share,
            "levelled_off": len(rashomon_set) >= FEW_MEMBERS and late_share <= _MAX_LATE_SHARE,
        }
    for name in task.metrics:
        estimate: Any = figures[name]
        if name in OF_DECISIONS:
            below, above = np.abs(
                np.subtract(wilson(estimate, effective_rows(rashomon_set)), estimate)
            )
        else:
            per_row = np.exp2(samples["capacity_bits"]) if name == "capacity" else samples[name]
            rows = len(per_row) / design_effect(per_row.to_numpy(), rashomon_set.clusters)
            below = above = Z * np.std(per_row) / np.sqrt(rows)
        # The margins for the rows and for the members add in quadrature.
        low, high = estimate + np.hypot([below, above], member_margins[name]) * [-1, 1]
        ceiling = 1 if name in (*OF_DECISIONS, "vpr") else np.inf
        floor = 1 if name == "capacity" else 0
        facts[f"{name}_interval"] = [float(max(low, floor)), float(min(high, ceiling))]
    return facts


def effective_rows(rashomon_set: RashomonSet) -> float:
    """Return how many independent rows would say as much as the set's of which are contested."""
    is_contested = rashomon_set.dissent.against > 0
    return len(is_contested) / design_effect(is_contested, rashomon_set.clusters)


class _Blocks:
    """This records what each block of members does to each row, so that any can be left out."""

    def __init__(self, rashomon_set: RashomonSet) -> None:
        """Split the members into blocks, and record each one's extremes and flips on every row."""
        self.rashomon_set = rashomon_set
        self.count = min(len(rashomon_set), _BLOCKS)
        # A review's retrainings come first, so that the late members are its search's.
        order = np.roll(np.arange(len(rashomon_set)), len(rashomon_set.retrainings))
        blocks = np.array_split(order, self.count)
        self.lowest, self.highest = map(np.array, zip(*map(self._span, blocks), strict=True))
        if rashomon_set.task.decides:
            block_decisions = (
                map(rashomon_set.decisions_of, members, each(rashomon_set.predictions, members))
                for members in blocks
            )
            dissents = [
                Dissent(rashomon_set.reference_decisions).after(decisions)
                for decisions in block_decisions
            ]
            self.flipped = np.array([dissent.against > 0 for dissent in dissents])
            self.discrepancies = np.array([dissent.discrepancy for dissent in dissents])

    def margins(self) -> dict[str, float]:
        """Return half of each figure's 95% interval over the draw of the members.

        It is a jackknife that leaves out one block at a time, with Student's t.
        """
        count = self.count
        blocks = np.arange(self.count)
        if count == 1:  # nothing is known of the spread, so take the figure itself for it
            whole = self.figures(blocks == 0)
            if "capacity" in whole:
                # A capacity of 1 means no multiplicity, so only the excess counts.
                whole["capacity"] = whole["capacity"] - 1
            return {name: stdtrit(1, 0.975) * figure for name, figure in whole.items()}
        leave_one_out = pd.DataFrame([self.figures(blocks != block) for block in blocks])
        t_quantile = stdtrit(count - 1, 0.975)
        standard_errors = np.sqrt((count - 1) * leave_one_out.var(ddof=0))
        return (t_quantile * standard_errors).to_dict()

    def figures(self, kept: np.ndarray) -> dict[str, float]:
        """Return the figures of the set that has only the blocks in the mask `kept`.

        The capacity is approximate: each row's is scaled by how much of its range those blocks
        span.
        """
        task = self.rashomon_set.task
        ranges = self._ranges(kept)
        figures = {task.spread: ranges.mean()}
        if task.decides:
            figures["ambiguity"] = self.flipped[kept].any(axis=0).mean()
            figures["discrepancy"] = self.discrepancies[kept].max()
        if "capacity" in task.metrics:  # solving again is slow; it goes with the range squared
            share = ranges / np.maximum(self._ranges(slice(None)), 1e-30)
            bits = self.rashomon_set.samples["capacity_bits"].to_numpy() * share**2
            figures |= {"capacity_bits": bits.mean(), "capacity": np.exp2(bits).mean()}
        return figures

    def _ranges(self, kept: Any) -> np.ndarray:
        spans = self.highest[kept].max(axis=0) - self.lowest[kept].min(axis=0)
        return spans.mean(axis=1, dtype=float)

    def _span(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest value that these members give each row.

        The value is the one whose range the task reports. For a classifier, that is the probability
        of the row's label or, without labels, of the reference's decision.
        """
        rashomon_set = self.rashomon_set
        lowest, highest = np.float32(np.inf), np.float32(-np.inf)
        labels = (
            rashomon_set.task.decide(rashomon_set.reference)
            if rashomon_set.labels is None
            else rashomon_set.labels
        )
        for predictions in each(rashomon_set.predictions, members):
            values = rashomon_set.task.tracked(predictions, labels)
            lowest, highest = np.minimum(lowest, values), np.maximum(highest, values)
        return np.asarray(lowest), np.asarray(highest)
