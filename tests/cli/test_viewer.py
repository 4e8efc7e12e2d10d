"""The viewer and the diagnosis, in a real browser."""

import itertools
import json
import re
import shutil

import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.reports.viewer import page as viewer
from tests.helpers import ROOT

pytestmark = pytest.mark.long
CHROMIUM = shutil.which("chromium")
EPISODES = {
    "game": ("pretrained/connect-four-muzero:simulations=32", {"opponent": "uct:simulations=20"}),
    "flawed": (f"{ROOT}/tests/fixtures/v1/grid:simulations=64", {}),
    "cube": ("pretrained/cube", {"seed": 1}),
    "cartpole": ("pretrained/cartpole:simulations=8", {}),
    "pendulum": ("pretrained/pendulum", {}),
    "pig": ("pretrained/pig", {}),
    "three": ("uct:simulations=60", {"env": "py:experiments.three_in_a_row:ThreeInARow"}),
    "cards": ("ismcts:simulations=20", {"env": "openspiel:leduc_poker"}),
    "mppi": ("mppi:simulations=20,horizon=5", {"env": "pendulum"}),
}
SEARCHES = {
    "alphazero": ("pretrained/connect-four:simulations=200", "connect-four", "445"),
    "solver": ("uct:solver=true,simulations=2000", "tictactoe", "b2 a2"),
    "alphabeta": ("alphabeta", "tictactoe", "b2 a2"),
    "go": ("uct:simulations=300", "go:size=7", "d4 c3"),
    "othello": ("uct:simulations=3000", "othello", "d3"),
    "chance": ("uct:simulations=600", "pig:goal=20", ""),
}
# Pairs of texts whose boxes overlap, and texts that leave the page or a box that hides them.
ILLEGIBLE = """() => {
  const boxes = [], faults = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = walker.nextNode()); ) {
    const range = document.createRange(), owner = text.parentElement;
    if (!text.data.trim() || !owner.checkVisibility()) continue;
    range.selectNodeContents(text);
    const scrolls = owner.closest("pre, .table");
    const frame = owner.closest("#tree")?.getBoundingClientRect();
    for (const box of range.getClientRects()) {
      const isOutside = box.left < 0 || box.right > (frame?.right ?? innerWidth) + 1;
      if (isOutside && !scrolls) faults.push(text.data);
      if (!frame || box.bottom < frame.bottom) boxes.push([box, text]);
    }
  }
  for (const [i, [a, one]] of boxes.entries())
    for (const [b, other] of boxes.slice(0, i)) {
      const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
      if (one !== other && across > 1 && down > 4) faults.push([one.data, other.data]);
    }
  return document.documentElement.scrollWidth > innerWidth ? ["too wide", ...faults] : faults;
}"""


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium to drive. On Debian: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--no-sandbox"])


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert not errors
    page.close()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """By name: a page, and what its command gave."""
    folder, pages = tmp_path_factory.mktemp("pages"), {}

    def make(name):
        path = folder / f"{name}.html"
        if name not in pages and name in EPISODES:
            planner, options = EPISODES[name]
            pages[name] = path, muzero.evaluate(planner, episodes=1, html=path, **options)
        elif name not in pages and name in SEARCHES:
            planner, env, moves = SEARCHES[name]
            pages[name] = path, muzero.analyze(planner, env, moves=moves, tree=path)[0]
        elif name not in pages:
            report = muzero.diagnose(
                "pretrained/pig", folder, episodes=2, depth=1, most_simulations=1
            )
            pages[name] = folder / "report.html", report
        return pages[name]

    return make


@pytest.fixture
def opened(page, made):
    def open_page(name, place=""):
        path, found = made(name)
        page.goto(path.as_uri() + place)
        return found

    return open_page


def moves_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text("utf-8"))[1])


def root_moves(page):
    """By name: its tags, visits, prior and Q."""
    rows = page.locator('[aria-level="2"]').evaluate_all(
        """rows => rows.map(({ children: [name, ...cells] }) => [
          name.firstChild.data.slice(2),
          [...name.children].map((x) => x.textContent),
          ...cells.map((x) => x.textContent),
        ])"""
    )
    assert len({name for name, *_ in rows}) == len(rows)
    return {name: rest for name, *rest in rows}


@pytest.mark.parametrize("name", [*EPISODES, *SEARCHES, "diagnosis"])
def test_no_text_overlaps_or_is_cut_off(name, page, opened):
    opened(name)
    for width, theme, key in [
        (400, "light", "w"),
        (400, "dark", "o"),
        (1280, "light", "n"),
        (1280, "dark", "w"),
    ]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=theme)
        page.keyboard.press(key)
        assert page.evaluate(ILLEGIBLE) == []
        ink = page.evaluate("getComputedStyle(document.body).color")
        assert (int(re.search(r"\d+", ink)[0]) > 128) == (theme == "dark")


def test_overprinted_columns_would_be_found(page, opened):
    opened("cube")
    page.add_style_tag(content=".row { grid-template-columns: 1fr 8px 8px 8px }")
    assert page.evaluate(ILLEGIBLE)


def test_the_slider_shows_what_a_search_of_that_length_finds(page, tmp_path):
    def analysis(count, **more):
        return muzero.analyze(f"uct:simulations={count}", "connect-four", moves="44", **more)[0]

    analysis(30, tree=tmp_path / "tree.html")
    page.goto((tmp_path / "tree.html").as_uri())
    for count in (1, 14, 30):
        page.locator("#simulation").fill(str(count))
        moves = [move for move in analysis(count)["moves"] if move["visits"]]
        wanted = {x["move"]: (x["visits"], pytest.approx(x["q"], abs=0.006)) for x in moves}
        shown = {name: (int(n), float(q)) for name, (_, n, _, q) in root_moves(page).items() if q}
        assert shown == wanted


def test_a_game_says_who_moves_and_ends_with_the_board_and_the_winner(page, opened):
    assert opened("game", "#move=2")["returns"] == [1]
    assert page.inner_text("#summary").startswith("uct:simulations=20, as blue O, played")
    assert {tags[0] for tags, *_ in root_moves(page).values()} == {"blue O"}
    assert page.locator('[aria-level="3"] .seat0').count() > 0
    result = page.inner_text("#result")
    assert "(red X) beat uct:simulations=20 (blue O)" in result
    page.locator("#move").fill(count := re.search(r"(\d+) moves", result)[1])
    assert len(re.findall("[XO]", page.inner_text("#state"))) == int(count)
    page.keyboard.press("p")
    assert page.locator('[aria-level="2"].principal').inner_text().count("the end") == 1


def test_play_after_the_real_end_is_marked(made):
    trees = [move["nodes"] for move in moves_of(made("flawed")[0])[:-1]]
    after = [x.get("status") for rows in trees for x in rows[1:] if rows[x["parent"]].get("status")]
    assert set(after) == {"after the end"}
    assert all(
        row.get("is_wrong")
        for row in itertools.chain(*trees)
        if row.get("status") == after[0] and abs(row["reward"]) > 0.5
    )


def test_one_position_has_one_value_and_the_right_mover(page, opened):
    value = opened("alphazero")["value"]
    said = re.search(r"position at (\S+) for blue O", page.inner_text("#summary"))
    assert float(said[1]) == pytest.approx(value, abs=0.006)
    assert page.locator('[aria-level="1"] > span').last.inner_text() == ""


def test_overruled_moves_and_errors_are_counted_and_reached_by_a_key(page, opened, made):
    opened("cartpole")
    moves = moves_of(made("cartpole")[0])[:-1]
    roots = [[row for row in move["nodes"] if row["parent"] == 0] for move in moves]
    wanted = [
        i + 1
        for i, rows in enumerate(roots)
        if max(rows, key=lambda row: row["prior"])["move"] != moves[i]["played"]
    ]
    assert f"in {len(wanted)} moves" in page.inner_text("#overruled")
    for number in [n for n in wanted if n > 1][:5]:
        page.keyboard.press("o")
        assert page.inner_text("#move-label").startswith(f"Move {number} ")
        assert len({q for *_, q in root_moves(page).values()}) == 2
    opened("flawed")
    page.keyboard.press("w")
    assert "≠" in page.locator("[aria-selected=true]:focus").inner_text()


def test_the_principal_line_follows_a_proof(page, opened):
    assert opened("solver")["exact"]
    line = re.search(r"line: (.*)\.", page.inner_text("#summary"))[1].split(", ")
    for played in range(1, len(line)):
        (exact,) = muzero.analyze(
            "alphabeta", "tictactoe", moves=" ".join(["b2 a2", *line[:played]])
        )
        assert exact["value"] == (-1) ** played
    assert len(line) in (5, 7)


def test_alpha_beta_shows_the_scores_that_the_terminal_prints(page, opened):
    found = opened("alphabeta")
    shown = {name: score for name, (*_, score) in root_moves(page).items()}
    assert shown == {move["move"]: move["score"] for move in found["moves"]}


def test_the_move_played_is_never_cut(tmp_path, monkeypatch):
    class LastPays(muzero.Env):
        num_actions, max_steps = 9, 4

        def reset(self, key):
            return jnp.zeros(1)

        def observe(self, x):
            return x

        def step(self, x, action, key):
            return muzero.Step(x + 1, (action == 8) * 1.0, jnp.ones(()))

    monkeypatch.setattr(viewer, "_NODES_IN_A_PAGE", 10)
    muzero.evaluate("alphabeta", LastPays(), episodes=1, html=tmp_path / "a.html")
    for move in moves_of(tmp_path / "a.html")[:-1]:
        assert move["is_cut"] and move["nodes"][-1]["move"] == move["played"] == "8"


def test_drawn_actions_stand_beside_the_policys_own(page, opened):
    opened("pendulum", "#move=3")
    rows = root_moves(page)
    assert sum("played" in tags for tags, *_ in rows.values()) == 1
    assert {prior for _, _, prior, _ in rows.values()} == {""}
    assert re.search(r"own action is \S+, and its draws deviate by", page.inner_text("#summary"))


def test_a_code_is_named_after_the_die_that_it_imagines(made):
    rows = [row for move in moves_of(made("pig")[0]) for row in move["nodes"]]
    likely = [row for row in rows if row.get("is_outcome") and row["prior"] > 0.1]
    ones = [row for row in likely if row["move"].endswith("(like die 1)")]
    # A 1 passes the turn, which the model predicts apart from the state.
    assert ones and np.mean([row["next_seat"] != row["seat"] for row in ones]) > 0.9


def test_the_place_is_in_the_address_and_keys_keep_the_focus(page, opened):
    opened("cartpole", "#move=300")
    for key in ("ArrowDown", "n", "ArrowDown", ","):
        page.keyboard.press(key)
        assert page.locator("[aria-selected=true]:focus").count() == 1
    page.wait_for_url(re.compile("move=301&simulation=7"))
    before = page.inner_text("body")
    page.goto("about:blank")
    page.go_back()
    assert page.inner_text("body") == before and page.input_value("#move") == "300"


def test_an_episode_works_by_keyboard_and_keeps_text_as_text(page, tmp_path):
    agent = muzero.load("pretrained/tictactoe")
    agent.name = "</script><img src=x onerror=alert(1)>"
    muzero.evaluate(agent, episodes=1, html=tmp_path / "game.html")
    page.goto((tmp_path / "game.html").as_uri())
    assert page.inner_text("#summary").startswith(agent.name)
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#state").upper().count("X") == 1
    assert "Imagined" in page.inner_text("#details")
    opened = page.locator("[role=treeitem]").count()
    page.keyboard.press("ArrowLeft")
    assert page.locator("[role=treeitem]").count() < opened


def test_a_notebook_shows_the_same_search_as_its_result(page):
    found = muzero.load("pretrained/cartpole").search(np.array([0, 0, 0.05, 0]))
    page.set_content(found._repr_html_())
    rows = page.frame_locator("iframe").locator('[aria-level="2"] > span:nth-child(2)')
    rows.first.wait_for()
    assert sorted(map(int, rows.all_inner_texts())) == sorted(found.visits)


def test_a_large_tree_with_chance_is_cut_and_says_so(page, opened):
    opened("chance")
    assert "cut to its most visited part" in page.inner_text("#notice")
    assert page.locator(".outcome").count() >= 6


def test_visits_stand_on_their_cells(page, opened):
    found = {move["move"]: move["visits"] for move in opened("othello")["moves"]}
    board, shown = page.locator("#picture").bounding_box(), {}
    for label in page.locator("#visits span").all():
        box = label.bounding_box()
        # The picture is 9.3 cells wide, with its labels in the first.
        x, y = (
            int(9.3 * (box[at] + box[size] / 2 - board[at]) / board[size])
            for at, size in (("x", "width"), ("y", "height"))
        )
        shown[f"{' abcdefgh'[x]}{y}"] = int(label.text_content())
    assert shown == found
