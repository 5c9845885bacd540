"""Peak memory."""

import resource
import sys


def peak_gigabytes() -> float:
    """Of this process, since it started."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
