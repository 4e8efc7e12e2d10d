"""Which figures an experiment gets, and one colour for each variant in all of them."""

from muzero.core.formatting import CURVES, HEADINGS, key_in_words
from muzero.evaluation.statistics import Estimate
from muzero.experiments.results.analysis import overall
from muzero.experiments.results.data import Results, Row
from muzero.experiments.spec.plan import Variant
from muzero.reports.comparison import Panel, Point, comparison
from muzero.reports.curves import Curve, Curves, learning_curves

NAMES = ("figure", "overall", "curves")


def _estimate(listed: list[float | None]) -> Estimate:
    return Estimate(*(float("nan") if x is None else x for x in listed))


class _Layout:
    def __init__(self, results: Results, table: list[Row]) -> None:
        self.results, self.report = results, results.plan.report
        self.rows = {row["variant"]: row for row in table}
        self.tasks = results.tasks()
        self.in_words = results.plan.in_words
        self.labels = {
            v.name: self.in_words(self._label(v, vs)) for vs in self.tasks.values() for v in vs
        }
        self.colours = list(dict.fromkeys(self.labels.values()))

    def _is_along_x(self, variants: list[Variant]) -> bool:
        """Unless most variants lie along one key, each gets a row of its own."""
        keys = [v.x_key for v in variants if v.x_key]
        return self.report.x == "nodes" or (len(set(keys)) == 1 and 2 * len(keys) > len(variants))

    def _label(self, variant: Variant, fellows: list[Variant]) -> str:
        """Of its line or row, less what the task's title already says."""
        along = self._is_along_x(fellows) and (variant.x is not None or self.report.x == "nodes")
        label = variant.without_env(variant.series if along else variant.name)
        for name in (label, variant.series if along else variant.name):
            if name in self.report.names:
                return self.report.names[name]
        if len(self.tasks) > 1 and len({v.group for v in fellows}) == 1:
            return label.removeprefix(variant.group).strip() or label
        return label.replace(variant.group, self.report.shown(variant.group), 1)

    def _title(self, own: str) -> str:
        if self.report.title is None:
            return self.report.shown(own)
        several = [self.report.shown(own)] * (len(self.tasks) > 1)
        return ": ".join(filter(None, [self.report.title, *several]))

    def _colour(self, variant: Variant) -> int:
        return self.colours.index(self.labels[variant.name])

    def panel(self, title: str, variants: list[Variant]) -> Panel:
        main, by_nodes, points = variants[0].measure.figure, self.report.x == "nodes", []
        for v in variants:
            row, label = self.rows[v.name], self.labels[v.name]
            x = (row["nodes_per_move"][0] or None) if by_nodes else v.x
            points.append(
                Point(
                    name=label,
                    series=label,
                    colour=self._colour(v),
                    x=x if self._is_along_x(variants) else None,
                    y=_estimate(row[main]),
                    milliseconds=row.get("ms_per_move", [0])[0],
                    seeds=list(self.results.by_seed(v, main).values()),
                    difference=_estimate(row["difference"]) if "difference" in row else None,
                )
            )
        x_key = key_in_words(max(v.x_key for v in variants)).capitalize()
        x_label = HEADINGS["nodes_per_move"] if by_nodes else x_key
        timed = self.report.time or any(v.is_timed for v in variants)
        return Panel(
            self._title(title),
            points,
            self.report.x_label or x_label,
            self.report.y_label or HEADINGS[main],
            timed,
            main == "nodes_per_move",
        )

    def across_tasks(self) -> Panel:
        first = {v.method: v for variants in reversed(self.tasks.values()) for v in variants}
        points = [
            Point(
                self.in_words(self.report.shown(method)),
                method,
                self._colour(first[method]),
                None,
                found,
            )
            for method, found in overall(self.results).items()
        ]
        return Panel(
            f"{len(self.tasks)} tasks", points, "", "Interquartile mean of normalised scores"
        )

    def by_training_env(self, title: str, variants: list[Variant]) -> dict[str, list[Variant]]:
        """Runs that are measured alike may train on other rewards, which cannot share an axis."""
        groups: dict[str, list[Variant]] = {}
        for v in variants:
            if v.run:
                groups.setdefault(self.results.plan.runs[v.run].env, []).append(v)
        return groups if len(groups) > 1 else {title: variants}

    def _curve_name(self, variant: Variant) -> str:
        own = variant.without_env(variant.run)
        return self.report.names.get(variant.run) or self.in_words(self.report.shown(own))

    def curves(self, title: str, variants: list[Variant]) -> Curves | None:
        """The best kind of curve that the runs have: evaluations, if there were any."""
        first = {v.run: v for v in reversed(variants) if v.run}
        rows = [row for row in self.results.curves if row["run"] in first]
        kinds = [kind for kind in CURVES if any(row["curve"] == kind for row in rows)]
        by_run: dict[str, dict[int, list[float]]] = {v.run: {} for v in variants if v.run}
        for row in (row for row in rows if row["curve"] == kinds[-1]):
            by_run[row["run"]].setdefault(row["env_steps"], []).append(row["value"])
        curves = [
            Curve(self._curve_name(first[run]), self._colour(first[run]), by_step)
            for run, by_step in by_run.items()
            if by_step
        ]
        return Curves(self._title(title), CURVES[kinds[-1]], curves) if curves else None


def draw(results: Results, table: list[Row], kind: str) -> dict[str, bytes]:
    """The figures by file name."""
    if not table:
        return {}
    layout = _Layout(results, table)
    tasks, size = layout.tasks.items(), results.plan.report.size
    pictures = {"figure": comparison([layout.panel(*task) for task in tasks], kind, size)}
    if (summary := layout.across_tasks()).points:
        pictures["overall"] = comparison([summary], kind, size)
    trained = [group for task in tasks for group in layout.by_training_env(*task).items()]
    if curves := [found for group in trained if (found := layout.curves(*group))]:
        pictures["curves"] = learning_curves(curves, kind, size)
    return {f"{name}.{kind}": picture for name, picture in pictures.items()}
