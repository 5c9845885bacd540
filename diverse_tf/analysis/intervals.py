"""How far each figure of multiplicity would move with other test rows, and other members."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from diverse_tf.analysis.differences import Z, wilson
from diverse_tf.data.files.spill import each
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.task import METRICS, OF_DECISIONS

FEW_MEMBERS = 10

# Runs of neighbours, since a search's members depend on those before them.
_BLOCKS = 10
_LEVELLED = 0.05


def intervals(found: RashomonSet, are_drawn: bool) -> dict[str, Any]:
    """For the summary. If the members `are_drawn`, a jackknife over them widens each interval."""
    facts = dict.fromkeys([*(f"{name}_interval" for name in METRICS), "late_share", "levelled_off"])
    if not found.is_measured:
        return facts
    task, samples, figures = found.task, found.samples, found.metrics()
    margins = dict.fromkeys(task.metrics, 0.0)
    if are_drawn:
        blocks = _Blocks(found)
        count, margins = blocks.count, blocks.margins()
        whole, early = (blocks.figures(np.arange(count) < n) for n in (count, -(-count // 2)))
        leading = task.metrics[0]
        late = float(1 - early[leading] / whole[leading]) if whole[leading] else 0.0
        facts |= {
            "late_share": late,
            "levelled_off": len(found) >= FEW_MEMBERS and late <= _LEVELLED,
        }
    for name in task.metrics:
        value: Any = figures[name]
        if name in OF_DECISIONS:
            below, above = np.abs(np.subtract(wilson(value, len(samples)), value))
        else:
            rows = np.exp2(samples["capacity_bits"]) if name == "capacity" else samples[name]
            below = above = Z * np.std(rows) / np.sqrt(len(rows))
        low, high = value + np.hypot([below, above], margins[name]) * [-1, 1]
        most = 1 if name in (*OF_DECISIONS, "vpr") else np.inf
        facts[f"{name}_interval"] = [float(max(low, name == "capacity")), float(min(high, most))]
    return facts


class _Blocks:
    """What each block of members does to each row, so that any can be left out."""

    def __init__(self, found: RashomonSet) -> None:
        self.found, self.count = found, min(len(found), _BLOCKS)
        # A review's retrainings come first, so that the late members are its search's.
        order = np.roll(np.arange(len(found)), len(found.retrainings))
        parts = np.array_split(order, self.count)
        self.lowest, self.highest = map(np.array, zip(*map(self._span, parts), strict=True))
        if found.task.decides:
            decided = (map(found.decisions_of, p, each(found.predictions, p)) for p in parts)
            dissents = [Dissent(found.reference_decisions).after(own) for own in decided]
            self.flipped = np.array([dissent.against > 0 for dissent in dissents])
            self.most = np.array([dissent.discrepancy for dissent in dissents])

    def margins(self) -> dict[str, float]:
        """Half of each figure's 95% interval over the draw of the members."""
        count, blocks = self.count, np.arange(self.count)
        if count == 1:  # nothing is known of the spread, so take the figure itself for it
            whole = self.figures(blocks == 0)
            whole |= {"capacity": whole["capacity"] - 1} if "capacity" in whole else {}
            return {name: stdtrit(1, 0.975) * value for name, value in whole.items()}
        without = pd.DataFrame([self.figures(blocks != block) for block in blocks])
        return (stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * without.var(ddof=0))).to_dict()

    def figures(self, kept: np.ndarray) -> dict[str, float]:
        task, ranges = self.found.task, self._ranges(kept)
        figures = {task.spread: ranges.mean()}
        if task.decides:
            figures["ambiguity"] = self.flipped[kept].any(axis=0).mean()
            figures["discrepancy"] = self.most[kept].max()
        if "capacity" in task.metrics:  # solving again is slow; it goes with the range squared
            share = ranges / np.maximum(self._ranges(slice(None)), 1e-30)
            bits = self.found.samples["capacity_bits"].to_numpy() * share**2
            figures |= {"capacity_bits": bits.mean(), "capacity": np.exp2(bits).mean()}
        return figures

    def _ranges(self, kept: Any) -> np.ndarray:
        spans = self.highest[kept].max(axis=0) - self.lowest[kept].min(axis=0)
        return spans.mean(axis=1, dtype=float)

    def _span(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found, lowest, highest = self.found, np.float32(np.inf), np.float32(-np.inf)
        labels = found.task.decide(found.reference) if found.labels is None else found.labels
        for predictions in each(found.predictions, members):
            values = found.task.tracked(predictions, labels)
            lowest, highest = np.minimum(lowest, values), np.maximum(highest, values)
        return np.asarray(lowest), np.asarray(highest)
