"""Divide one group's rate of a decision by another's, for the four-fifths rule."""

import numpy as np
from scipy.special import betaincinv

Counts = tuple[np.ndarray, np.ndarray]  # the rows that get the decision, and all the rows


def impact_ratio(rates: np.ndarray) -> float:
    """Return the lowest of the groups' rates over the highest. Rates that are all 0 are equal."""
    return float(rates.min() / rates.max()) if rates.any() else 1.0


def ratio_of(first: Counts, second: Counts) -> np.ndarray:
    """Return the first rates over the second. Two rates of 0 count as equal."""
    rate, other_rate = first[0] / first[1], second[0] / second[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(rate == other_rate, 1.0, rate / other_rate)


def highest_ratio(first: Counts, second: Counts, level: float) -> np.ndarray:
    """Return the upper end of the interval of `ratio_of`, at a confidence of 1 - `level`.

    It joins the two rates' exact intervals by Donner and Zou's method for a ratio (MOVER), and so
    holds for a rate of 0 and for a group of a few rows. It is infinite if the second rate may be 0.
    """
    rate, other_rate = first[0] / first[1], second[0] / second[1]
    high = exact_interval(*first, level)[1]
    other_low = exact_interval(*second, level)[0]
    numerator_term = high * (2 * rate - high)
    denominator = other_low * (2 * other_rate - other_low)
    root = np.sqrt(np.maximum((rate * other_rate) ** 2 - numerator_term * denominator, 0))
    return np.divide(
        rate * other_rate + root,
        denominator,
        out=np.full(denominator.shape, np.inf),
        where=denominator > 0,
    )


def lowest_ratio(first: Counts, second: Counts, level: float) -> np.ndarray:
    """Return the lower end of the interval of `ratio_of`."""
    return 1 / highest_ratio(second, first, level)


def exact_interval(hits: np.ndarray, rows: np.ndarray, level: float) -> Counts:
    """Return Clopper and Pearson's interval for each share of `hits` among `rows`."""
    misses = rows - hits
    low = betaincinv(np.where(hits > 0, hits, 1), misses + 1, level / 2)
    high = betaincinv(hits + 1, np.where(misses > 0, misses, 1), 1 - level / 2)
    return np.where(hits > 0, low, 0), np.where(misses > 0, high, 1)
