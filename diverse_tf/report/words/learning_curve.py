"""Say whether more training rows would make the model steadier."""

from diverse_tf.report.words.rule import amount
from diverse_tf.runs.run import Run

_CLEARLY_LESS = 0.7


def more_data(run: Run) -> list[str]:
    """Return one sentence on the churn at more rows, or none if the run has no learning curve."""
    if not (curve := run.learning_curve):
        return []
    is_churn = curve["metric"] == "expected_churn"
    noun = "the share that retraining changes" if is_churn else "a prediction's mean change"
    shown = "{:.1%}".format if is_churn else amount
    now = shown(curve["measured"][-1]["value"])
    twice, fourfold = curve["extrapolated"]
    span = f"(likely {shown(fourfold['low'])} to {shown(fourfold['high'])})"
    trend = (
        f"go from {now} to about {shown(twice['value'])} with twice the training rows, and "
        f"{shown(fourfold['value'])} {span} with four times as many"
    )
    if not curve["slope"]:
        trend = f"still be about {now} {span} with twice or four times the training rows"
    effect = "not make the model much" if curve["hardly_falls"] else "make the model"
    # A verdict of no use needs the whole likely range, and not only its middle.
    may_fall = fourfold["low"] < _CLEARLY_LESS * curve["measured"][-1]["value"]
    verb = "may" if curve["hardly_falls"] and may_fall else "would probably"
    return [
        f"More data {verb} {effect} steadier: extrapolated from models trained on fewer rows, "
        f"{noun} would {trend}."
    ]
