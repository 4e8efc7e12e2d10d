"""Tables and figures from stored results, with no run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from muzero.core.errors import UserError, unknown
from muzero.core.files import fresh_folder
from muzero.core.progress import say
from muzero.experiments.results.data import merged, read_results
from muzero.experiments.results.folder import write_report, write_results
from muzero.experiments.spec.plan import Report, check_report
from muzero.reports.style import FORMATS


def _names(folders: list[Path]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    paths = [folder.resolve().parts for folder in folders]
    for length in range(1, max(map(len, paths)) + 1):
        if len(set(names := ["/".join(parts[-length:]) for parts in paths])) == len(paths):
            return names
    raise UserError("a folder of results is named twice")


def report(
    results: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    format: str = "png",
    baseline: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write the tables and figures of one or several folders to `out`, by default runs/report-NAME.

    If `out` is the one folder itself, its README and summary are made anew from its data too.
    `settings` replace keys of the experiment's `[report]`, such as its title or size.
    """
    given = [results] if isinstance(results, str | Path) else results
    folders = [Path(folder).expanduser() for folder in given]
    if (kind := format.strip().lower()) not in FORMATS:
        raise unknown("format", format, FORMATS)
    if not folders:
        raise UserError("name at least one folder of results")
    names = _names(folders)
    found = merged(dict(zip(names, map(read_results, folders), strict=True)))
    changes = {key.removeprefix("report.").lower(): x for key, x in (settings or {}).items()}
    changes |= {} if baseline is None else {"baseline": [baseline]}
    chosen = Report.parse(found.plan.report.model_dump() | changes)
    found = replace(found, plan=found.plan.model_copy(update={"report": chosen}))
    check_report(found.plan.variants, found.plan.report, is_merged=len(folders) > 1)

    out = Path(out).expanduser() if out else fresh_folder(f"report-{names[0]}")
    if [out.resolve()] == [folder.resolve() for folder in folders]:
        summary = write_results(out, found, kind)
    elif (out / "summary.json").exists():
        raise UserError(f"{out} holds other results or a run. Choose another folder with --out")
    else:
        summary = write_report(out, found, kind)
    say(f"The tables and figures are in {out}")
    return summary
