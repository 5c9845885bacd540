"""What is said of the groups. A difference is announced only if its test says so."""

from collections.abc import Callable

import pandas as pd

from diverse_tf.report.rule_words import quantity
from diverse_tf.sets.groups import JOINER

_NAMED = 4
# The first that a table has is the one that it tests.
_METRICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "expected_churn": ("the churn", "{:.1%}".format),
    "expected_change": ("the mean change", quantity),
    "ambiguity": ("ambiguity", "{:.1%}".format),
    "prediction_range": ("the mean span", quantity),
}


def describe_groups(groups: pd.DataFrame) -> list[str]:
    """`groups` is the table of `by_group`."""
    if not len(groups) or not len(tested := groups[groups["p_value"].notna()]):
        return []
    metric = next(metric for metric in _METRICS if metric in tested)
    name, shown = _METRICS[metric]
    said = []
    for grouping, part in tested.groupby("grouping", sort=False):
        if JOINER not in str(grouping) and part[metric].nunique() > 1:
            low, *_, high = part.sort_values(metric).to_dict("records")
            said.append(
                f"By {grouping}, {name} runs from {shown(low[metric])} for {low['group']} to "
                f"{shown(high[metric])} for {high['group']}."
            )
    allowing = f"allowing for the {len(tested):,} groups that were tested"
    if not len(real := tested[tested["differs"]]):
        return [" ".join([*said, f"No group differs from the rest beyond chance, {allowing}."])]
    # An intersection often only repeats what one of its groups shows.
    is_the_other_of_two = real["grouping"].map(groups["grouping"].value_counts()) == 2
    real = real[~(is_the_other_of_two & (real[metric] < real["among_the_rest"]))]
    clearest = real.assign(parts=real["grouping"].str.count(JOINER)).sort_values(
        ["parts", "p_value"]
    )
    named = [
        f"{line['group']} ({line['grouping']}) has {shown(line[metric])} against "
        f"{shown(line['among_the_rest'])}"
        for line in clearest.head(_NAMED).to_dict("records")
    ]
    more = f"; and {len(real) - _NAMED:,} more" if len(real) > _NAMED else ""
    said.append(f"These differ from the rest beyond chance, {allowing}: {'; '.join(named)}{more}.")
    return [" ".join(said)]
