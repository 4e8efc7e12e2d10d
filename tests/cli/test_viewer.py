"""The viewer, in a real browser."""

import shutil

import numpy as np
import pytest

import muzero

pytestmark = pytest.mark.long
CHROMIUM = shutil.which("chromium")


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium to drive. On Debian: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--no-sandbox"])


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 380, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert not errors
    page.close()


def visited_moves(page):
    rows = page.locator('[aria-level="2"]').all()
    cells = [row.locator("> span").all_inner_texts() for row in rows]
    return {name[2]: (int(visits), float(q)) for name, visits, _, q, _ in cells if visits != "0"}


def test_the_slider_shows_what_a_search_of_that_length_finds(page, tmp_path):
    def analysis(count, **more):
        return muzero.analyze(f"uct:simulations={count}", "connect-four", moves="44", **more)[0]

    analysis(30, tree=tmp_path / "tree.html")
    page.goto((tmp_path / "tree.html").as_uri())
    for count in (1, 14, 30):
        page.locator("#simulation").fill(str(count))
        moves = [move for move in analysis(count)["moves"] if move["visits"]]
        wanted = {x["move"]: (x["visits"], pytest.approx(x["q"], abs=0.006)) for x in moves}
        assert visited_moves(page) == wanted
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_episode_works_by_keyboard_and_shows_the_truth_beside_the_model(page, tmp_path):
    agent = muzero.load("pretrained/tictactoe")
    agent.name = "</script><img src=x onerror=alert(1)>"
    muzero.evaluate(agent, episodes=1, html=tmp_path / "game.html")
    page.goto((tmp_path / "game.html").as_uri())
    assert page.inner_text("#summary").startswith(f"{agent.name} played")
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#state").upper().count("X") == 1
    assert "Imagined" in page.inner_text("#details")
    opened = page.locator("[role=treeitem]").count()
    page.keyboard.press("ArrowLeft")
    assert page.locator("[role=treeitem]").count() < opened
    page.keyboard.press("n")
    assert page.inner_text("#summary").startswith("random played")


def test_a_notebook_shows_the_same_search_as_its_result(page):
    found = muzero.load("pretrained/cartpole").search(np.array([0, 0, 0.05, 0]))
    page.set_content(found._repr_html_())
    rows = page.frame_locator("iframe").locator('[aria-level="2"] > span:nth-child(2)')
    rows.first.wait_for()
    assert sorted(map(int, rows.all_inner_texts())) == sorted(found.visits)


def test_a_large_tree_with_chance_is_cut_and_says_so(page, tmp_path):
    muzero.analyze("uct:simulations=600", "pig:goal=20", moves="", tree=tmp_path / "tree.html")
    page.goto((tmp_path / "tree.html").as_uri())
    assert "cut to its most visited part" in page.inner_text("#notice")
    assert page.locator(".outcome").count() >= 6
