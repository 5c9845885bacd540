"""The goals of `improve` that train: stability, and negative flips beside the usual remedies."""

import time
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.networks.experiment import hardware
from experiments.retrainings import EPOCHS, Case
from experiments.table_models import Frames

_TABLES = ("bank", "wine", "compas", "adult")
_SEEDS = 3
_FORMS = {"ensemble": False, "distilled": True}

libraries = click.argument("library", type=click.Choice(["keras", "lightgbm"]))
tables = click.argument("names", nargs=-1, type=click.Choice(_TABLES))


class Bench(NamedTuple):
    """`fit` takes a seed, and whether to use only half of the rows."""

    fit: Callable[[int, bool], Any]
    scores: Callable[[Any], np.ndarray]
    labels: np.ndarray
    arguments: dict[str, Any]
    case: Case | None = None

    @classmethod
    def of(cls, library: str, name: str) -> "Bench":
        if library == "lightgbm":
            frames = Frames.of(name)
            half = frames._replace(train=frames.train[: len(frames.train) // 2])
            return cls(
                lambda _, is_half: (half if is_half else frames).fitted(library),
                lambda model: model.predict_proba(frames.test[frames.columns])[:, 1],
                frames.test["y"].to_numpy(),
                frames.arguments,
            )
        data = (case := Case(name, same_order=True)).data

        def fit(seed: int, is_half: bool) -> Any:
            x, y = (own[: len(own) // (1 + is_half)] for own in data.train)
            return _fitted(case, case.untrained(seed), x, y)

        return cls(fit, lambda own: np.ravel(own(data.test[0])), data.test[1], vars(data), case)


@click.group(help=__doc__)
def main() -> None:
    pass


@command("The churn between builds: as reported, and among the models of the three seeds.")
@libraries
@tables
def stability(library: str, names: tuple[str, ...]) -> None:
    for name in names or _TABLES:
        bench, lines = Bench.of(library, name), []
        decided: dict[str, list[np.ndarray]] = {form: [] for form in _FORMS}
        for seed in range(_SEEDS):
            model, fit_seconds = _timed(bench.fit, seed, False)
            plain = np.mean((bench.scores(model) > 0.5) == bench.labels)
            for form, distil in _FORMS.items():
                options = {"goal": "stability", "distil": distil, "seed": seed}
                options["resample"] = library == "lightgbm"
                better, seconds = _timed(dv.improve, model, **bench.arguments, **options)
                tried, reported = better.trade_off.iloc[-1], _on_test(better, "stability")
                if better.found:
                    decided[form].append(bench.scores(better.model) > 0.5)
                line = {"form": form, "seed": seed, "found": better.found, "runs": tried["runs"]}
                line |= {"plain_churn": reported["before"], "churn": tried["test_stability"]}
                line |= {end: tried[f"test_stability_{end}"] for end in ("low", "high")}
                line |= {"plain_accuracy": plain, "accuracy": tried["test_accuracy"]}
                lines.append(line | {"fits": seconds / fit_seconds})
        table = pd.DataFrame(lines)
        apart = {
            form: [np.mean(a != b) for a, b in combinations(own, 2)]
            for form, own in decided.items()
        }
        table["among_seeds"] = table["form"].map({k: pd.Series(v).mean() for k, v in apart.items()})
        _save(f"stability_{library}", name, table, "form")


@command("From a model of half the rows to one of all.")
@libraries
@tables
def flips(library: str, names: tuple[str, ...]) -> None:
    for name in names or _TABLES:
        bench, lines = Bench.of(library, name), []
        for seed in range(_SEEDS):
            old = bench.fit(_SEEDS + seed, True)
            new, fit_seconds = _timed(bench.fit, seed, False)
            was_right = (bench.scores(old) > 0.5) == bench.labels
            for method, make in _remedies(bench, old, new, seed):
                scores, seconds = _timed(make)
                is_right = (scores > 0.5) == bench.labels
                line = {"method": method, "seed": seed, "fits": seconds / fit_seconds}
                figures = {"flips": np.mean(was_right & ~is_right), "accuracy": is_right.mean()}
                lines.append(line | figures)
        _save(f"flips_{library}", name, pd.DataFrame(lines), "method")


def _remedies(bench: Bench, old: Any, new: Any, seed: int) -> Iterator[tuple[str, Any]]:
    """Each with what gives its scores on the test rows."""

    def improved() -> np.ndarray:
        better = dv.improve(new, **bench.arguments, goal="negative_flips", previous=old, seed=seed)
        return bench.scores(better.model if better.found else new)

    yield "the old model", lambda: bench.scores(old)
    yield "plain retraining", lambda: bench.scores(new)
    yield "the mean of the two", lambda: (bench.scores(old) + bench.scores(new)) / 2
    yield "dv.improve", improved
    if case := bench.case:
        (x, y), quick = case.data.train, {"steps_per_execution": 64}
        warm, fresh = case.untrained(seed, **quick), case.untrained(seed, **quick)
        warm.set_weights(old.get_weights())
        yield "a warm start", lambda: bench.scores(_fitted(case, warm, x, y))
        yield (
            "distillation",
            lambda: bench.scores(_fitted(case, fresh, x, (y + np.ravel(old(x))) / 2)),
        )


def _fitted(case: Case, model: Any, x: np.ndarray, y: np.ndarray) -> Any:
    model.fit(x, y, epochs=EPOCHS[case.name], verbose=0)
    return model


def _on_test(better: dv.Improvement, figure: str) -> pd.Series:
    table = better.table
    return table[(table["split"] == "test") & (table["figure"] == figure)].iloc[0]


def _timed(call: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return call(*args, **options), time.perf_counter() - began


def _save(file: str, name: str, table: pd.DataFrame, by: str) -> None:
    """Beside those of the other data sets."""
    means = table.drop(columns="seed").groupby(by, sort=False).mean()
    click.echo(f"{name}\n{means.round(4).to_string()}")
    table, path = (
        table.assign(data=name, hardware=hardware()),
        results.folder("improve", f"{file}.csv"),
    )
    others = [pd.read_csv(path).query("data != @name")] if path.exists() else []
    results.write_table(path, pd.concat([*others, table]))


for own in (stability, flips):
    main.add_command(own)

if __name__ == "__main__":
    main()
