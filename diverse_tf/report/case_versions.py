"""Hold the old and the new version of a model, for the table of cases."""

from typing import NamedTuple

import numpy as np

from diverse_tf.runs.run import Run


class Version(NamedTuple):
    """A version has its test decisions, and its test predictions if those are known."""

    decisions: np.ndarray
    predictions: np.ndarray | None


class Versions(NamedTuple):
    """Hold two versions. The run's other figures describe the new one if `is_about_new`."""

    old: Version
    new: Version
    is_about_new: bool

    @property
    def other(self) -> Version:
        """The version that the run's other figures do not describe."""
        return self.old if self.is_about_new else self.new


def versions_of(run: Run) -> Versions | None:
    """Return the two versions that a run compares, if it does."""
    if run.other_version is None:
        return None
    reference = Version(run.rashomon_set.reference_decisions, run.rashomon_set.reference)
    return Versions(reference, Version(run.other_version, run.other_predictions), False)
