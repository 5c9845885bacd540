"""Put the figures of a model with a risk threshold into words."""

from typing import NamedTuple

from diverse_tf.runs.run import Run

# By key of the summary's "risk_metrics": the title, the decimals, and the meaning.
_FIGURES = {
    "auc": (
        "AUC",
        3,
        "How often a case with the outcome has a higher risk than one without. Chance gives 0.5.",
    ),
    "brier_score": (
        "Brier score",
        3,
        "The mean squared difference between risk and outcome. Lower is better.",
    ),
    "calibration_slope": (
        "Calibration slope",
        2,
        "1 is ideal. Below 1 the risks are too extreme, and above 1 too moderate.",
    ),
}


class RiskFigure(NamedTuple):
    """Hold the texts of one figure. `spread` is empty if there is no range over retrainings."""

    title: str
    value: str
    spread: str
    meaning: str


def risk_figures(run: Run) -> list[RiskFigure]:
    """Return the model's AUC, Brier score and calibration slope, if the run has them."""
    metrics = run.summary["risk_metrics"]
    if metrics is None:
        return []
    figures = []
    for key, (title, decimals, meaning) in _FIGURES.items():
        value = "Not defined" if metrics[key] is None else f"{metrics[key]:.{decimals}f}"
        spread = ""
        if ends := metrics[f"{key}_range"]:
            low, high = (f"{end:.{decimals}f}" for end in ends)
            spread = f"95% of retrainings {low} to {high}"
        figures.append(RiskFigure(title, value, spread, meaning))
    return figures
