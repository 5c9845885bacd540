"""Peak memory."""

import re
import resource
import sys
from pathlib import Path


def peak_gigabytes() -> float:
    """Of this process, since it started."""
    if sys.platform == "linux":  # there, `getrusage` starts from the peak of the parent process
        [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(kibibytes) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
