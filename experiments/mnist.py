"""DIVERSE on the paper's MLP and all of MNIST, at d = 2 (162 candidates)."""

from pathlib import Path

import click

import diverse_tf as dv
from experiments.data import load_images
from experiments.references import mnist_mlp


@click.command(help=__doc__)
@click.option("--out", type=Path, help="A folder for the run.")
def main(out: Path | None) -> None:
    try:
        data = load_images("mnist")
        model = dv.rebuild_mlp(mnist_mlp(data), latent_dim=2)
        result = dv.audit(model, data.train, data.val, data.test, sigma0=0.2, out=out)
    except dv.DiverseError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"Reference accuracy on test: {result.summary['reference_accuracy']['test']:.2%}\n")
    click.echo(result)


if __name__ == "__main__":
    main()
