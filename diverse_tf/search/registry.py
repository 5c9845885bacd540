"""List the searches that `method=` can name."""

from diverse_tf.errors import DiverseError
from diverse_tf.search.aimed import Aimed
from diverse_tf.search.base import Search
from diverse_tf.search.cma_es import CmaEs
from diverse_tf.search.rays import Rays

SEARCHES: dict[str, type[Search]] = {
    "diverse": CmaEs,
    "rays": Rays,
    "aimed": Aimed,
}


def register(name: str, search: type[Search]) -> None:
    """Add a search from outside the package. Stored runs go by the name, so it must be new."""
    if SEARCHES.setdefault(name, search) is not search:
        raise DiverseError(f"There is a search named {name!r} already.")
