"""Hold the old and the new version of a model, for the table of cases."""

from typing import NamedTuple

from diverse_tf.analysis.versions import Version
from diverse_tf.runs.run import Run
from diverse_tf.runs.update import update_of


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
    if (update := update_of(run)) is None:
        return None
    # A comparison is built around the old version, and a review around the new one.
    return Versions(update.old, update.new, is_about_new=run.summary["reference"] is None)
