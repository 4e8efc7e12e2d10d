"""Writes reference.md from the settings' declarations."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

from muzero.config.schema import PARTS, Config
from muzero.core.formatting import markdown_table
from muzero.core.settings import Settings
from muzero.envs.builtin.catalog import BUILT_IN
from muzero.experiments.spec.plan import Measure
from muzero.experiments.spec.schema import Source
from muzero.experiments.tuning.space import Tuning
from muzero.planners.alphabeta import AlphaBetaSettings
from muzero.planners.expectimax import ExpectimaxSettings
from muzero.planners.openspiel_bot import MctsBotSettings
from muzero.planners.uct import UctSettings
from muzero.planners.untrained import AStarSettings, MppiSettings


def table(
    settings: type[Settings], prefix: str = "", is_shown: Callable[[str], bool] = bool
) -> str:
    rows = []
    for key, field in settings.described():
        if not is_shown(key):
            continue
        default = field.get_default(call_default_factory=True)
        shown = (
            "required"
            if field.is_required()
            else ""
            if default in (None, "", [], (), {})
            else f"`{json.dumps(default)}`"
        )
        rows.append([f"`{prefix}{key}`", shown, " ".join((field.description or "").split())])
    return markdown_table(["Key", "Default", "Meaning"], rows, "---")


def by_part() -> Iterator[str]:
    groups: dict[str, set[str]] = {}
    for key, _ in Config.described():
        part = PARTS.get(key)
        title = f"Keys of {part.title}\n\nNeeds {part.needs}." if part else "Keys of every run"
        groups.setdefault(title, set()).add(key)
    for title, keys in groups.items():
        yield from (f"### {title}", table(Config, is_shown=keys.__contains__))


def page() -> str:
    parts = [
        "# Reference",
        "Generated from the code by `python docs/reference.py`.",
        "## Training configs",
        "These are the defaults under the [presets](../muzero/config/presets).",
        "A key of a part applies only if that part is chosen.",
        *by_part(),
        "## Built-in environments",
        "`cartpole` and `pendulum` are Gymnasium's, in JAX. `cube` is 2×2×2 with one corner fixed, "
        "and never over 14 quarter turns from its goal. `tictactoe`, `connect-four` and `2048` "
        "take no options.",
        *(f"### `{name}`\n\n{table(x)}" for name, x in BUILT_IN.items() if x.model_fields),
        "## `alphabeta` and `minimax`",
        "`minimax` takes the first three.",
        table(AlphaBetaSettings),
        "## `expectimax`",
        table(ExpectimaxSettings),
        "## `uct`",
        table(UctSettings),
        "## `mppi`",
        table(MppiSettings),
        "## `astar`",
        table(AStarSettings),
        "## `mctsbot`",
        table(MctsBotSettings),
        "## Experiment files",
        "The keys from `name` to `measure` may also stand in a `[[variant]]`.",
        table(Source),
        table(Measure, "measure."),
        "## Tuning files",
        "The `slurm.` keys are those of an experiment.",
        table(Tuning, is_shown=lambda key: not key.startswith("slurm.")),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
