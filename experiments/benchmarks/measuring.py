"""What the benchmarks share: pinning to cores, timing, and writing tables."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1

Row = dict[str, Any]


def use_cores(count: int) -> None:
    """XLA sizes its thread pool when it loads, so JAX is imported only after this."""
    if hasattr(os, "sched_setaffinity"):
        if len(cores := sorted(os.sched_getaffinity(0))) < count:
            sys.exit(f"this measurement needs {count} cores, and may use only {len(cores)}")
        os.sched_setaffinity(0, cores[:count])


def seconds(function: Callable[[], Any]) -> float:
    """The median of as many calls as fit in a second, at least one."""
    times: list[float] = []
    while sum(times) < 1:
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


class Curve:
    """Strength by the CPU time of this process, less that of measuring it."""

    def __init__(self, seconds: float, enough: float) -> None:
        self.seconds, self.enough, self.measuring = seconds, enough, 0.0
        self.points: list[tuple[float, float]] = []

    def is_over(self, measure: Callable[[], float]) -> bool:
        """Adds a point whenever the time has grown by a fifth."""
        now = time.process_time() - self.measuring
        if self.points and now < min(1.2 * self.points[-1][0], self.seconds):
            return False
        self.points.append((now, strength := float(measure())))
        print(f"{strength:g} after {now:.0f} CPU seconds", file=sys.stderr)
        self.measuring = time.process_time() - now
        return now >= self.seconds or strength >= self.enough


def save(name: str, tables: dict[str, list[Row]], out: Path, command: str) -> None:
    from muzero.core.files import write_atomically, write_json
    from muzero.core.formatting import markdown_table, number
    from muzero.runs import provenance

    made, parts = provenance.describe(), [f"# Benchmark: {name}"]
    for title, rows in tables.items():
        cells = [[x if isinstance(x, str) else number(x) for x in row.values()] for row in rows]
        parts += [f"{title}.", markdown_table(list(rows[0]), cells)]
    parts.append(f"    python experiments/benchmarks/{command}\n\n{provenance.sentence(made)}\n")
    write_atomically(out / f"{name}.md", "\n\n".join(parts))
    write_json(out / f"{name}.json", {"format_version": FORMAT_VERSION, "tables": tables, **made})
    print("\n\n".join(parts))
