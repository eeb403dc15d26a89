"""What the sweeps say of each case."""

import collections
import re
from collections.abc import Iterable

import plait

# From the best to the worst.
SKIPPED, HELD, REFUSED, RAW, WRONG = VERDICTS = ("skipped", "held", "refused", "raw error", "WRONG")


def verdict_on(error: Exception) -> tuple[str, str]:
    """And its reason."""
    reason = " ".join(re.sub(r"/\S+/(?=\S+:\d)", "", str(error)).split())[:400]
    if isinstance(error, plait.Error) and re.search("from_torch|the import", reason):
        return REFUSED, reason.rpartition("cannot import: ")[2]
    is_mismatch = isinstance(error, AssertionError) and re.search("close|equal|match", reason)
    return WRONG if is_mismatch else RAW, f"{type(error).__name__}: {reason}"


def report(cases: Iterable[tuple[str, str, str]]) -> int:
    """Prints each name, verdict and reason, and then the counts. Gives the exit status."""
    counts: collections.Counter[str] = collections.Counter()
    for name, verdict, reason in cases:
        counts[verdict] += 1
        print(f"{verdict:9} {name} {reason}".rstrip(), flush=True)
    print(*(f"{counts[verdict]} {verdict}," for verdict in VERDICTS), f"of {counts.total()}")
    return int(bool(counts[RAW] or counts[WRONG]))
