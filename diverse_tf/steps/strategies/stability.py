"""Make candidates that retraining changes less."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from diverse_tf.errors import DiverseError
from diverse_tf.improving.alternatives import RULED_OUT, Alternatives
from diverse_tf.improving.entrants import (
    Entrant,
    is_a_linear_model,
    other_settings_of,
    users_entrants,
)
from diverse_tf.improving.race import Race, if_little_gain, most_fits, rounds_for
from diverse_tf.improving.training import usual_size
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import Retrainer
from diverse_tf.models.sizes import size_of
from diverse_tf.retraining.store import RefitStore, discard_refits
from diverse_tf.runs.run import FORECAST
from diverse_tf.sets.rules import admitted
from diverse_tf.steps.context import Context
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.step import Work
from diverse_tf.steps.strategies.strategy import (
    Building,
    PlanForecast,
    Strategy,
    key_of_refits,
    with_full_refits,
)


def stability_strategy(
    context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Strategy:
    """Return the strategy that races other ways to train, or that averages if there are none.

    `size` and `distil` ask for an ensemble, so our own settings then stay out of the race.
    """
    forecast = plan_forecast()
    retrainer = forecast.retrainer
    model = context.model
    asks_for_an_ensemble = bool(options["size"] or options["distil"])
    entrants = (
        []
        if asks_for_an_ensemble
        else other_settings_of(model, forecast.data, retrainer, forecast.training)
    )
    as_given = partial(context.as_given, forecast.data)
    entrants += users_entrants(options["alternatives"] or {}, model, forecast.data, as_given)
    averaging: Averaging | None = Averaging(context, options, retrainer, forecast)
    try:
        with_full_refits(forecast, distils=options["distil"])
    except DiverseError:
        if not entrants or asks_for_an_ensemble or forecast.budget.share < 1:
            raise
        averaging = None
    if not entrants:
        assert averaging
        return averaging
    fitter = retrainer
    if not isinstance(retrainer.single, Refitting):  # a network's own trainer takes no recipe
        if retrainer.single is not retrainer:
            raise DiverseError(
                "To set alternatives against a network without validation rows, pass its training "
                "as --refit FILE.py:NAME (refit=)."
            )
        fitter = Refitting(model, forecast.data, options, entrants[0].fit)
    return Racing(context, options, retrainer, forecast, entrants, fitter, averaging)


@dataclass(frozen=True, eq=False)
class Averaging(Building):
    """For stability, averages the refits, or distils their average."""

    def expected_fits(self) -> float:
        if not self.forecast.training.changes_rows:
            return 0
        size = self.options["size"] or usual_size(self.forecast.budget.runs, has_twins=True)
        return (2 * size + 2) * self.forecast.fits_per_refit

    def alternatives(self, work: Work) -> Alternatives:
        """Return ensembles of the refits or, with `distil`, one student of such an ensemble.

        Stability is the churn between two builds of a candidate. Where retraining changes the rows,
        that takes *twins*: two more builds, each trained now on its own draw of the rows.
        """
        builder = self._builder(work)
        has_twins = builder.training.changes_rows
        distils = self.options["distil"]
        size = self.options["size"] or usual_size(len(builder.refits), has_twins)
        # The count is only for the progress bar. Each twin takes `size` refits and one plain fit.
        trainings = 2 * size + 2 if has_twins else 0
        if distils:
            # These are the student on offer, and one for each twin or else a second to compare.
            trainings += 3 if has_twins else 2
        shown = work.progress if trainings else False
        with progress_bar("Making two builds", trainings, shown) as advance:
            build = builder.distilled if distils else builder.averaged
            return build(size, advance)


@dataclass(frozen=True, eq=False)
class Racing(Building):
    """Races the `entrants`, which the `fitter` trains. Ensembles follow where they may help.

    That is where no entrant is steadier, or where our settings were not among the entrants.
    """

    entrants: Sequence[Entrant]
    fitter: Retrainer
    averaging: Averaging | None

    def expected_fits(self) -> float:
        """Count the race's fits, and half of those for ensembles, which may or may not follow."""
        forecast = self.forecast
        rounds = rounds_for(len(forecast.data.splits["val"]), forecast.budget.runs)
        raced = most_fits(self.entrants, rounds) * forecast.fits_per_refit
        return raced + (self.averaging.expected_fits() / 2 if self.averaging else 0)

    def alternatives(self, work: Work) -> Alternatives:
        """Return the entrants as candidates, and after them any ensembles."""
        raced = self._raced(work)
        if raced is None:
            if self.averaging is None:
                raise DiverseError("The library refused each of the other settings.")
            return self.averaging.alternatives(work)
        table = raced.table
        has_a_winner = (admitted(raced.admission.rule, table) & table[RULED_OUT].isna()).any()
        has_settings = table["code"].notna().any()
        made = f"{len(table)} other {'way' if len(table) == 1 else 'ways'} to train"
        # A mean of linear models is one more linear model, on the same rows.
        is_linear = has_settings and is_a_linear_model(self.context.model)
        if self.averaging and not is_linear and not (has_settings and has_a_winner):
            ensembles = self.averaging.alternatives(work)
            ruled_out = [*map(if_little_gain, ensembles.rebuilt("val"))]
            table = ensembles.table.assign(**{RULED_OUT: ruled_out})
            raced = raced.followed_by(replace(ensembles, table=table))
            made += f" and {len(table)} {'ensemble' if len(table) == 1 else 'ensembles'}"
        facts = self._builder(work).facts | {"made": f"We tried {made}"}
        return replace(raced, facts=facts)

    def _raced(self, work: Work) -> Alternatives | None:
        """Run the race. Its folder keeps the fits only until it has ended."""
        forecast = self.forecast
        admission = self.admission()
        if self.fitter is not forecast.retrainer:
            self.fitter.load(admission.rows, 1)
        race = Race(
            self.entrants,
            forecast.retrainer,
            work.results[FORECAST].refits,
            forecast.training,
            admission,
            RefitStore(self.fitter, work.folder),
            key_of_refits(work),
            size_of(self.context.model.wrapped),
        )
        fits = most_fits(self.entrants, race.rounds)
        with progress_bar("Trying other ways to train", fits, work.progress) as advance:
            raced = race.run(advance)
        if work.folder:
            discard_refits(work.folder)
        return raced
