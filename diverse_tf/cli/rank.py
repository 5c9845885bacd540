"""Define `diverse rank`, which makes one feature ranking from those of several models."""

from pathlib import Path
from typing import Any

import click

from diverse_tf.cli.options import PATH, reading_options
from diverse_tf.cli.output import emit, json_option, say
from diverse_tf.cli.values import listed
from diverse_tf.errors import DiverseError, check_choice, listing

_PRINTED_ROWS = 30


@click.command()
@click.argument("importances", type=PATH)
@click.option(
    "--method", "aggregator", default="kemeny", help="An aggregator, or 'all' to compare them."
)
@click.option(
    "--out", "folder", type=PATH, metavar="DIR", help="[default: NAME-consensus, beside the table]"
)
@click.option("--model-column", metavar="NAME|none", help="[default: the first, if it is text]")
@click.option("--ignore", default="", metavar="A,B", help="Columns that are no features.")
@click.option("--ranks", "are_ranks", is_flag=True, help="The cells are ranks, with 1 the best.")
@click.option(
    "--top", default=3, type=click.IntRange(1), help="The k of the share of top-k places."
)
@click.option("--time-limit", default=20.0, help="Seconds for the exact Kemeny order.")
@reading_options
@json_option
def rank(
    importances: Path,
    aggregator: str,
    folder: Path | None,
    model_column: str | None,
    ignore: str,
    are_ranks: bool,
    top: int,
    time_limit: float,
    **reading: Any,
) -> None:
    """One feature ranking from IMPORTANCES, a table with a row per model.

    The methods are comb_min, comb_max, comb_sum, borda, condorcet, copeland, kemeny, footrule,
    mc4, mct and rra.
    """
    from diverse_tf import ranking
    from diverse_tf.data.readers.importances import importances_of
    from diverse_tf.data.readers.reading import Reading
    from diverse_tf.data.readers.table_files import read_table
    from diverse_tf.data.tables import write_table
    from diverse_tf.report import ranking_figures
    from diverse_tf.report.figures import save_figure
    from diverse_tf.report.words.findings import describe_agreement

    method = check_choice("method", aggregator.lower(), (*ranking.METHODS, "all"))
    importance_table = read_table(importances, Reading(**reading))
    scores = importances_of(importance_table, model_column, listed(ignore))
    ranks = scores if are_ranks else ranking.to_ranks(scores)
    if not are_ranks and scores.equals(ranking.to_ranks(-scores)):
        click.echo("Warning: each row looks like a ranking. If 1 is best, pass --ranks.", err=True)
    out = folder or importances.with_name(f"{importances.stem}-consensus")
    result_files = [out / f"{stem}.csv" for stem in ("consensus", "methods")]
    if importances.resolve() in [file.resolve() for file in result_files]:
        raise DiverseError(f"The results would overwrite {importances}. Choose another --out.")

    comparison = ranking.compare_methods(ranks, time_limit=time_limit) if method == "all" else None
    if comparison:
        consensus = comparison.results["kemeny"]
    else:
        consensus = ranking.consensus(ranks, method, time_limit=time_limit)
    spread = ranking.rank_spread(ranks, top)
    table = spread.beside(consensus)
    emit(table)
    title = f"Consensus of {len(ranks):,} models by {consensus.method}"
    proof = ", proved optimal" if consensus.optimal else ""
    say(f"{title}{proof}:\n")
    shown = table.head(_PRINTED_ROWS).rename(columns={"top_share": f"top_{spread.top}_share"})
    say(shown.to_string(index=False, float_format="{:.4g}".format))
    for tie in consensus.ties[:_PRINTED_ROWS]:
        say(f"Tied: {listing(tie)}")
    say(f"\n{describe_agreement(spread)}")

    write_table(out / "consensus.csv", table)
    save_figure(ranking_figures.consensus_ranks(table, title), out / "consensus.png")
    if comparison:
        say(f"\n{comparison.ranks.head(_PRINTED_ROWS).to_string(float_format='{:g}'.format)}")
        lowest_tau = comparison.agreement.min().min()
        say(f"\nThe methods agree with Kendall's τ of {lowest_tau:.2f} or more.")
        write_table(out / "methods.csv", comparison.ranks.reset_index())
        save_figure(ranking_figures.method_comparison(comparison), out / "methods.png")
    say(f"\nThe whole table and its plot are in {out}.")
