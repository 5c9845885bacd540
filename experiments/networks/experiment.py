"""One network at one scale: its data, its cached reference, and each method run on them."""

import json
import zlib
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cpuinfo
import joblib
import keras

import diverse_tf as dv
from baselines.dropout import dropout
from baselines.retraining import retrain
from diverse_tf.data.atomic import writing
from diverse_tf.engine.backend import backend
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
        key = zlib.crc32(repr((training, self.data.rows())).encode())
        for x, y in vars(self.all_data).values():
            key = zlib.crc32(y.tobytes(), zlib.crc32(x[:100].tobytes(), key))
        return Path("runs", self.scale, f"{self.name}-{key:08x}")

    @cached_property
    def all_data(self) -> Data:
        return load_images(self.recipe.data)

    @cached_property
    def data(self) -> Data:
        """The rows that the methods search, admit and measure on."""
        recipe = self.recipe
        return self.all_data.sample(recipe.search_rows, recipe.val_rows, recipe.test_rows)

    @cached_property
    def reference(self) -> keras.Model:
        path = self.folder / "reference.keras"
        if not path.exists():
            model = references.train(self.network, self.recipe, self.all_data, seed=0, verbose=2)
            with writing(path) as file:
                model.save(file)
        return keras.saving.load_model(path, compile=False)

    @cached_property
    def about(self) -> dict[str, Any]:
        """What every table and figure states. The accuracy is on the whole test split."""
        path = self.folder / "about.json"
        if not path.exists():
            x, y = self.all_data.test
            decisions = self.reference.predict(x, batch_size=128, verbose=0).argmax(axis=1)
            about = {
                "title": self.network.title,
                "scale": self.scale,
                "data": self.recipe.data,
                "pixels": self.recipe.pixels,
                "weights": self.recipe.weights,
                "all_rows": self.all_data.rows(),
                "rows": self.data.rows(),
                "accuracy": float((decisions == y).mean()),
                "hardware": hardware(),
            }
            with writing(path) as file:
                file.write_text(json.dumps(about))
        return json.loads(path.read_text())

    def audit(self, latent_dim: int = 2) -> dv.Audit:
        """DIVERSE at the paper's setting for timings."""
        budget = paper_budget(latent_dim)
        count = min(budget, self.recipe.timed or budget)
        return dv.audit(
            self.reference,
            **{**vars(self.data), **BASE, "latent_dim": latent_dim},
            candidates=count,
            sites=self.network.sites,
            out=self.folder / f"diverse_d{latent_dim}_m{count}",
        )

    def stronger(self, method: str, count: int, epsilon: float = BASE["epsilon"]) -> dv.Audit:
        """Rays or aimed, which are not in the paper."""
        return dv.audit(
            self.reference,
            **vars(self.data),
            method=method,
            epsilon=epsilon,
            candidates=count,
            sites=self.network.sites,
            out=self.folder / f"{method}_eps{epsilon}_m{count}",
        )

    def dropout(self, count: int, **options: Any) -> dv.RashomonSet:
        model, data = self.reference, self.data
        return dropout(
            model, data.val, data.test, candidates=count, epsilon=BASE["epsilon"], **options
        )

    def retraining(self, count: int) -> dv.RashomonSet:
        return retrain(
            self.reference,
            partial(references.train, self.network, self.recipe, self.all_data),
            self.data.val,
            self.data.test,
            seeds=range(1, count + 1),
            epsilon=BASE["epsilon"],
            cache=self.folder / "retrained",
        )


def hardware() -> str:
    facts = cpuinfo.get_cpu_info()
    cpu = f"{joblib.cpu_count()} cores of {facts.get('brand_raw', 'a CPU')}"
    # Virtual machines give several generations of a processor the same name.
    for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")):
        if flag in facts.get("flags", ()):
            cpu += f" ({name})"
            break
    return ", ".join([*backend.accelerators(), cpu])
