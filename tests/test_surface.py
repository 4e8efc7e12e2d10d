"""Programs written against a release keep working. surface.json records that of 3f53e65."""

import functools
import importlib
import inspect
import json

import pytest
import typer

import muzero
from muzero.cli.main import app
from muzero.config.schema import Config
from muzero.experiments.spec.plan import Measure
from muzero.experiments.spec.schema import Source
from muzero.planners.alphabeta import AlphaBetaSettings
from muzero.planners.uct import UctSettings
from tests.helpers import ROOT

RELEASED = json.loads((ROOT / "tests/fixtures/v1/surface.json").read_text())
SETTINGS = {
    "config": Config,
    "experiment": Source,
    "measure": Measure,
    "uct": UctSettings,
    "alphabeta": AlphaBetaSettings,
}


def test_names_and_members_stay():
    for module, names in RELEASED["names"].items():
        assert set(names) <= set(importlib.import_module(module).__all__)
    for name, members in RELEASED["members"].items():
        assert set(members) <= set(dir(getattr(muzero, name))), name


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_arguments_keep_their_name_place_and_default(name):
    module, path = name.split(":")
    function = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    now = dict(inspect.signature(function).parameters)
    places = list(now)
    for place, (argument, kind, default) in enumerate(RELEASED["signatures"][name]):
        parameter = now.pop(argument)
        if kind != "KEYWORD_ONLY":
            assert (parameter.kind.name, places.index(argument)) == (kind, place)
        if default not in (None, "callable"):
            assert repr(parameter.default) == default
    assert all(added.default is not added.empty for added in now.values())


def test_commands_keep_their_flags():
    commands = typer.main.get_command(app).commands
    for name, flags in RELEASED["commands"].items():
        assert set(flags) <= {flag for option in commands[name].params for flag in option.opts}


@pytest.mark.parametrize("kind", SETTINGS)
def test_keys_keep_their_defaults(kind):
    now = {
        key: None if field.is_required() else field.get_default(call_default_factory=True)
        for key, field in SETTINGS[kind].described()
    }
    assert {key: now[key] for key in RELEASED["keys"][kind]} == RELEASED["keys"][kind]


def test_presets_environments_planners_and_pretrained_runs_stay():
    now = muzero.available()
    for kind, names in RELEASED["available"].items():
        assert set(names) <= set(now[kind])
