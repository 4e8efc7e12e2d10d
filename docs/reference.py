"""Writes reference.md from the settings' declarations."""

import json
from pathlib import Path

from muzero.config.schema import Config
from muzero.core.formatting import markdown_table
from muzero.core.settings import Settings
from muzero.experiments.spec.plan import Measure
from muzero.experiments.spec.schema import Source
from muzero.experiments.tuning.space import Tuning
from muzero.planners.alphabeta import AlphaBetaSettings
from muzero.planners.expectimax import ExpectimaxSettings
from muzero.planners.openspiel_bot import MctsBotSettings
from muzero.planners.uct import UctSettings
from muzero.planners.untrained import AStarSettings, MppiSettings


def table(settings: type[Settings], prefix: str = "", without: str = " ") -> str:
    rows = []
    for key, field in settings.described():
        if key.startswith(without):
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


def page() -> str:
    parts = [
        "# Reference",
        "Generated from the code by `python docs/reference.py`.",
        "## Training configs",
        "These are the defaults under the [presets](../muzero/config/presets).",
        table(Config),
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
        table(Tuning, without="slurm."),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
