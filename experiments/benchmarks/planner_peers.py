"""Alpha-beta and UCT against OpenSpiel's, for `benchmark.py planners`."""

from typing import Any

from measuring import Row, seconds, use_cores

GAMES = {"connect-four": "connect_four", "hex:size=7": "hex(board_size=7)"}
UCT_SIMULATIONS, UCT_BATCH, MATCH_GAMES, DEPTH = 1000, 32, 200, 11
PEER_C = 2**0.5


def alphabeta_row() -> Row:
    import pyspiel
    from open_spiel.python.algorithms.minimax import alpha_beta_search

    from muzero.envs.names import make_task
    from muzero.runs.planner_names import make_planner

    game, task, depth = pyspiel.load_game("connect_four"), make_task("connect-four"), DEPTH
    visited = 0

    class Counting:
        """The peer asks every node that it visits whether it is terminal."""

        def __init__(self, state: Any) -> None:
            self.state = state

        def __getattr__(self, name: str) -> Any:
            return getattr(self.state, name)

        def clone(self) -> "Counting":
            return Counting(self.state.clone())

        def is_terminal(self) -> bool:
            nonlocal visited
            visited += 1
            return self.state.is_terminal()

    def theirs(state: Any) -> None:
        alpha_beta_search(game, state, lambda _: 0.0, depth)

    theirs(Counting(game.new_initial_state()))
    peer = visited / seconds(lambda: theirs(game.new_initial_state()))
    row: Row = {"depth": depth, "OpenSpiel": peer}
    for name, options in (
        ("plain", ",ordering=false,table=false"),
        ("with ordering and table", ""),
    ):
        planner, start = (
            make_planner(f"alphabeta:depth={depth}{options}", task),
            task.open().reset(0),
        )
        row[name] = planner.plan(start).nodes / seconds(lambda p=planner, s=start: p.plan(s))
        row[f"{name}, speed-up"] = row[name] / peer
    return row


def uct_row(name: str) -> Row:
    import jax
    import jax.numpy as jnp
    import pyspiel

    from muzero.core.formatting import with_interval
    from muzero.core.types import Leaf
    from muzero.dynamics.rollout import rollout_evaluator
    from muzero.dynamics.simulator import simulator_model
    from muzero.envs.names import make_task
    from muzero.evaluation.statistics import estimate
    from muzero.planners.uct import UctSettings
    from muzero.runs.planner_names import make_planner
    from muzero.search import loop
    from muzero.search.rules.ucb import Ucb

    task, game = make_task(name), pyspiel.load_game(GAMES[name])
    env, episode = task.simulator, task.open()
    planner = make_planner(f"uct:simulations={UCT_SIMULATIONS},reuse=false", task)

    def peer_bot(solver: bool) -> Any:
        evaluator = pyspiel.RandomRolloutEvaluator(1, 0)
        return pyspiel.MCTSBot(game, evaluator, PEER_C, UCT_SIMULATIONS, 1000, solver, 0, False)

    @jax.jit
    def batched(key: Any) -> Any:
        states = jax.vmap(env.reset)(jax.random.split(key, UCT_BATCH))
        root = Leaf(states, None, jnp.zeros(UCT_BATCH), jax.vmap(env.legal)(states))
        model = simulator_model(env, rollout_evaluator(env))
        return loop.search(key, root, model, Ucb(UctSettings().c), UCT_SIMULATIONS)[0].action

    key, start, bot = jax.random.key(0), episode.reset(0), peer_bot(False)
    batched(key).block_until_ready()
    planner.plan(start)
    peer = UCT_SIMULATIONS / seconds(lambda: bot.step(game.new_initial_state()))
    many = UCT_SIMULATIONS * UCT_BATCH / seconds(lambda: batched(key).block_until_ready())
    one = UCT_SIMULATIONS / seconds(lambda: planner.plan(start))

    def match(solver: bool) -> str:
        player = make_planner(f"uct:simulations={UCT_SIMULATIONS},solver={solver}".lower(), task)
        bot, points = peer_bot(solver), []
        for number in range(MATCH_GAMES):
            state, position, seat = game.new_initial_state(), episode.reset(0), number % 2
            player.reset(number)
            while not state.is_terminal():
                ours = state.current_player() == seat
                action = player.plan(position).action if ours else bot.step(state)
                state.apply_action(action)
                position = episode.step(action).position
            points.append((state.returns()[seat] + 1) / 2)
        return with_interval(*estimate(points))

    return {
        "game": name,
        "MCTSBot": peer,
        f"batch of {UCT_BATCH}": many,
        "batch speed-up": many / peer,
        "one position": one,
        "one-position speed-up": one / peer,
        f"our score in {MATCH_GAMES} games [95%]": match(False),
        "with each side's solver": match(True),
    }


def host_row(leaves: int) -> Row:
    import pyspiel

    from muzero.envs.names import make_task
    from muzero.runs.planner_names import make_planner

    task, game = make_task("openspiel:connect_four"), pyspiel.load_game("connect_four")
    planner = make_planner(f"uct:simulations={UCT_SIMULATIONS},reuse=false,leaves={leaves}", task)
    evaluator = pyspiel.RandomRolloutEvaluator(1, 0)
    bot = pyspiel.MCTSBot(game, evaluator, PEER_C, UCT_SIMULATIONS, 1000, False, 0, False)
    planner.compile(start := task.open().reset(0))
    peer = seconds(lambda: bot.step(game.new_initial_state()))
    ours = seconds(lambda: planner.plan(start))
    return {"leaves": leaves, "MCTSBot": 1e3 * peer, "ours": 1e3 * ours, "ratio": ours / peer}


def openspiel_benchmark() -> dict[str, list[Row]]:
    use_cores(1)
    title = (
        f"UCT with {UCT_SIMULATIONS:,} simulations on OpenSpiel's own Connect Four, "
        "milliseconds a move on one core"
    )
    return {title: [host_row(leaves) for leaves in (1, 8)]}


def planners_benchmark() -> dict[str, list[Row]]:
    use_cores(1)
    return {
        "Alpha-beta on Connect Four from the start, nodes per second on one core": [
            alphabeta_row()
        ],
        f"UCT with {UCT_SIMULATIONS:,} simulations, simulations per second on one core. "
        "MCTSBot has c = √2; "
        "the speeds are without subtree reuse, and the match is with our defaults": list(
            map(uct_row, GAMES)
        ),
    }
