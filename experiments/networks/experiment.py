"""One network at one scale: its data, its cached reference, and each method run on them."""

import json
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import cpuinfo
import joblib
import keras

import diverse_tf as dv
from baselines.compiled import CompiledRecipe
from baselines.dropout import dropout
from baselines.retraining import pooled
from diverse_tf.data.files.atomic import writing
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.search.cma_es import paper_budget
from experiments.data import Data, load_images
from experiments.networks import references
from experiments.scales import BASE, SCALES, Recipe


@dataclass(frozen=True)
class Experiment:
    name: str
    scale: str = "laptop"

    @property
    def network(self) -> references.Network:
        return references.NETWORKS[self.name]

    @property
    def recipe(self) -> Recipe:
        return SCALES[self.scale][self.name]

    @cached_property
    def folder(self) -> Path:
        """Work in progress. Another recipe or other data gets another, so nothing is stale."""
        recipe = self.recipe
        training = recipe.pixels, recipe.epochs, recipe.weights, recipe.width, recipe.blocks
        rows = [data.rows() for data in (self.data, self.compared, self.swept)]
        key = zlib.crc32(repr((training, rows)).encode())
        for x, y in vars(self.data).values():
            key = zlib.crc32(y.tobytes(), zlib.crc32(x[:100].tobytes(), key))
        return Path("runs", self.scale, f"{self.name}-{key:08x}")

    @cached_property
    def data(self) -> Data:
        return load_images(self.recipe.data).sample(*self.recipe.rows)

    @cached_property
    def compared(self) -> Data:
        return self.data.sample(*self.recipe.compared_rows)

    @cached_property
    def swept(self) -> Data:
        return self.data.sample(*self.recipe.swept_rows)

    @cached_property
    def compiled(self) -> CompiledRecipe:
        self.say("compiling the training")
        return references.compiled(self.network, self.recipe, self.data)

    @cached_property
    def reference(self) -> keras.Model:
        path = self.folder / "reference.keras"
        if not path.exists():
            training = self.compiled
            self.say("training the reference")
            with writing(path) as file:
                training.as_model(training.train(seed=0)[0]).save(file)
        return keras.saving.load_model(path, compile=False)

    @cached_property
    def digest(self) -> str:
        """A name for the reference's weights, which differ between processors."""
        key = 0
        for weights in self.reference.get_weights():
            key = zlib.crc32(weights.tobytes(), key)
        return f"model-{key:08x}"

    @cached_property
    def about(self) -> dict[str, Any]:
        """What every table and figure states. The accuracy is on the whole test split."""

        def measure() -> dict[str, Any]:
            x, y = self.data.test
            decisions = self.reference.predict(x, batch_size=128, verbose=0).argmax(axis=1)
            return {
                "title": self.network.title,
                "scale": self.scale,
                "data": self.recipe.data,
                "pixels": self.recipe.pixels,
                "weights": self.recipe.weights,
                "rows": self.data.rows(),
                "compared_rows": self.compared.rows(),
                "swept_rows": self.swept.rows(),
                "accuracy": float((decisions == y).mean()),
                "hardware": hardware(),
            }

        return self.kept("about", measure)

    def has_kept(self, name: str) -> bool:
        return (self.folder / f"{name}.json").exists()

    def kept(self, name: str, make: Callable[[], Any]) -> Any:
        """What `make` returns, as JSON, so that a second call goes on from there."""
        path = self.folder / f"{name}.json"
        if not self.has_kept(name):
            made = make()
            with writing(path) as file:
                file.write_text(json.dumps(made, default=float))
        return json.loads(path.read_bytes())

    def say(self, doing: str) -> None:
        click.echo(f"{time.strftime('%H:%M:%S')} {self.network.title}: {doing}", err=True)

    def search(self, data: Data, **options: Any) -> dv.Audit:
        """By default, DIVERSE at the paper's setting for timings."""
        usual = BASE if "method" not in options else {"epsilon": BASE["epsilon"]}
        options = usual | options | {"sites": self.network.sites}
        with warnings.catch_warnings(action="ignore", category=dv.DiverseWarning):
            return dv.audit(self.reference, **vars(data), **options)

    def audit(self, latent_dim: int = 2, seed: int = 0) -> dv.Audit:
        """That search as a saved run."""
        budget = paper_budget(latent_dim)
        count = min(budget, self.recipe.timed or budget)
        out = self.folder / f"diverse_d{latent_dim}_m{count}_seed{seed}"
        return self.search(self.swept, latent_dim=latent_dim, candidates=count, seed=seed, out=out)

    def dropout(self, data: Data, count: int, **options: Any) -> dv.RashomonSet:
        options |= {"candidates": count, "epsilon": BASE["epsilon"]}
        return dropout(self.reference, data.val, data.test, **options)

    def retraining(self, count: int, pool: int = 0, data: Data | None = None) -> dv.RashomonSet:
        """On the compiled trainer. No two pools of one size share a seed."""
        data = data or self.compared
        val, test = data.val, data.test

        def judged(seeds: Sequence[int]) -> Iterator[dict[str, Any]]:
            for done, found in enumerate(self.compiled.judged(seeds, test), 1):
                self.say(f"retrained {done} of {len(seeds)}")
                yield found

        seeds = range(1 + pool * count, 1 + (pool + 1) * count)
        cache = self.folder / f"retrained_{len(test[1])}"
        return pooled(self.reference, judged, val, test, seeds, BASE["epsilon"], cache)


def hardware() -> str:
    facts = cpuinfo.get_cpu_info()
    cpu = f"{joblib.cpu_count()} cores of {facts.get('brand_raw', 'a CPU')}"
    # Virtual machines give several generations of a processor the same name.
    for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")):
        if flag in facts.get("flags", ()):
            cpu += f" ({name})"
            break
    return ", ".join([*backend.accelerators(), cpu])
