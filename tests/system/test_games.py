"""Several agents: who gets which reward, which policy and which mask, and what is learnt."""

import collections
import functools
import itertools
import runpy

import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, assert_adds_up, cli_in_process, error_of, metrics

import yimpala
from yimpala.actors.collector import Collector
from yimpala.core.codec import encode
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.replay.columns import CUT, GOES_ON, TERMINATED
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.running.learning import new_learner
from yimpala.trainer.storage.folder import RunFolder

pettingzoo = pytest.importorskip("pettingzoo")
toy_games = pytest.importorskip("toy_games")
QUICK = {"actors": 1, "mode": "sync", "hidden": 32, "batch_size": 256, "lr": 1e-2}


def plain_loop(env):
    """Each agent's return, as PettingZoo's own examples add it up."""
    returns = collections.Counter()
    env.reset()
    if isinstance(env, pettingzoo.AECEnv):
        for agent in env.agent_iter():
            _, reward, terminated, truncated, _ = env.last()
            returns[agent] += reward
            env.step(None if terminated or truncated else env.action_space(agent).sample())
    while env.agents:
        rewards = env.step(dict.fromkeys(env.agents, 0))[1]
        returns.update({str(agent): reward for agent, reward in rewards.items()})
    return dict(returns)


def trajectories(env, times, **options):
    plan = resolve(env, {"actors": 1, "envs_per_actor": 1, **options})
    weights = new_learner(plan, resumed=False).state.weights
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    given = encode(plan.narrowing()(weights))
    return [Trajectory.decoded(collector.collect(given).payload) for _ in range(times)]


@pytest.mark.filterwarnings("ignore")
def test_the_toys_keep_to_pettingzoos_api():
    from pettingzoo.test import api_test, parallel_api_test

    for env in (toy_games.Script(), toy_games.Script(True), toy_games.Nim(), toy_games.Nim("info")):
        api_test(env)
    parallel_api_test(toy_games.Seats())


# Each agent's rewards from each of its moves to its next turn.
SCRIPT = {"red_0": [1, 1, 0.5, -2], "red_1": [-2], "blue": [1.25, 2]}
CROWD = {"0": [1, 1, 1, 1], "1": [2], "2": [3, 3]}


@pytest.mark.slow
@pytest.mark.parametrize("unroll", [1, 3, 50])
@pytest.mark.parametrize(
    ("env", "rewards", "end"),
    [
        (toy_games.Script, SCRIPT, TERMINATED),
        (lambda: toy_games.Script(truncates=True), SCRIPT, CUT),
        (toy_games.Crowd, CROWD, TERMINATED),
    ],
)
def test_a_reward_goes_to_the_move_that_earned_it(env, rewards, end, unroll):
    found = trajectories(env, 60 // unroll + 1, policies="separate", unroll=unroll)
    for policy, (agent, expected) in enumerate(rewards.items()):
        own = [t.by_policy[policy] for t in found if policy in t.by_policy]
        given, ends = (np.concatenate([getattr(x, n) for x in own]) for n in ("rewards", "ends"))
        assert len(given) > 3 * len(expected)
        assert given.tolist() == (expected * len(given))[: len(given)]
        last = np.arange(1, len(ends) + 1) % len(expected) == 0
        assert set(ends[last]) == {TERMINATED if agent == "red_1" else end}
        assert set(ends[~last]) <= {GOES_ON, CUT}
    episodes = np.concatenate([trajectory.episodes for trajectory in found])
    assert {tuple(row[-3:]) for row in episodes} == {tuple(map(plain_loop(env()).get, rewards))}
    assert set(episodes[:, 1]) == {7}


def test_a_parallel_game_gets_its_actions_in_its_own_order():
    names = ["red_0", "blue_0", "red_1", "blue_1"]
    [found] = trajectories(toy_games.Seats, 1, env_args={"names": names}, self_play=True, unroll=50)
    assert len(found.episodes) >= 50  # at each step, the toy has checked the order


def test_each_policy_gets_the_model_that_suits_it():
    pytest.importorskip("torch")

    def mixed():
        env = toy_games.Seats(("runner", "watcher"))
        env.sees["watcher"] = spaces.Box(0, 255, (40, 40, 3), np.uint8)
        return env

    assert [net.module and net.module.name for net in resolve(mixed, {}).networks] == [
        None,
        "nature-cnn",
    ]


def test_a_cut_move_bootstraps_from_its_own_agents_next_observation():
    for trajectory in trajectories(
        lambda: toy_games.Script(True), 9, policies="separate", unroll=2
    ):
        if (steps := trajectory.by_policy.get(0)) is not None:
            times, following = steps.obs.argmax(axis=1), steps.next_obs().argmax(axis=1)
            assert following.tolist() == [{0: 1, 1: 3, 3: 5, 5: 7}[time] for time in times]


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "mode"), [("impala", "async"), ("ppo", "pipelined")])
def test_values_are_the_discounted_rewards(train, algo, mode):
    run = train(toy_games.Script, **QUICK | {"mode": mode}, algo=algo, gamma=0.5, steps=25_000)
    assert_adds_up(run.summary)
    assert run.summary["agents"] == pytest.approx(plain_loop(toy_games.Script()))
    assert run.summary["mean_return"] == pytest.approx(0.75)
    assert metrics(run)[-1]["agents"] == run.summary["agents"]
    assert yimpala.evaluate(run, toy_games.Script, episodes=2)["agents"] == plain_loop(
        toy_games.Script()
    )
    env = toy_games.Script()
    for agent, times in {"red_0": (0, 1, 3, 5), "red_1": (2,), "blue": (4, 6)}.items():
        policy = yimpala.load(run, agent=agent)
        for place, env.time in enumerate(times):
            worth = sum(reward * 0.5**n for n, reward in enumerate(SCRIPT[agent][place:]))
            assert policy.value(env.observe(agent)) == pytest.approx(worth, abs=0.05)
    assert "name an agent" in error_of(yimpala.load, run)
    assert "Did you mean 'blue'" in error_of(yimpala.load, run, agent="blu")


@pytest.mark.parametrize(
    ("policies", "teams", "sides"),
    [
        ("auto", ["red_0 red_1", "blue-0 blue-1"], ["red_0 red_1", "blue-0 blue-1"]),
        ("shared", ["red_0 red_1 blue-0 blue-1"], ["red_0 red_1", "blue-0 blue-1"]),
        ("separate", ["red_0", "red_1", "blue-0", "blue-1"], ["red_0 red_1", "blue-0 blue-1"]),
        ("r, red_1,b", ["red_0", "red_1", "blue-0 blue-1"], ["red_0", "red_1", "blue-0 blue-1"]),
    ],
)
def test_who_shares_a_policy(policies, teams, sides):
    names = ["red_0", "red_1", "blue-0", "blue-1"]
    game = resolve(toy_games.Seats, {"policies": policies, "env_args": {"names": names}}).task.game
    assert [" ".join(team.agents) for team in game.teams] == teams
    assert list(map(" ".join, game.sides)) == sides


@pytest.mark.parametrize(
    ("env", "options", "words"),
    [
        ("toy_games:Script", {"policies": "shared"}, "cannot share a policy"),
        ("toy_games:Script", {"policies": "red"}, "No prefix fits blue"),
        ("toy_games:Script", {"policies": "red,blue,green"}, "No agent is left for 'green'"),
        ("toy_games:Script", {"replay_share": 0.5}, "more than one policy"),
        ("toy_games:Nim", {"algo": "dqn"}, "dqn does not work with several agents"),
        ("toy_games:Nim", {"algo": "reinforce"}, "reinforce does not work with several agents"),
        ("toy_games:Nim", {"max_staleness": 2}, "turn-based"),
        ("toy_games:Nim", {"central_critic": True, "recurrent": 8}, "--recurrent"),
        ("toy_games:Nim", {"central_critic": True, "critic": "shared"}, "--critic shared"),
        ("toy_games:Nim", {"self_play": True, "target_return": 0.5}, "--target-return"),
        ("toy_games:Nim", {"frame_stack": 2}, "SuperSuit"),
        ("CartPole-v1", {"self_play": True}, "--self-play is for PettingZoo's games"),
        ("classic/tictacto-v3", {}, "Did you mean 'classic/tictactoe-v3'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, options, words):
    said = error_of(resolve, env, options)
    assert said.startswith(("InputError", "UnavailableError"))
    assert words in said


@pytest.mark.slow
def test_agents_that_share_a_policy_know_which_they_are(train, tmp_path):
    run = train("toy_games:Seats", **QUICK, steps=15_000)
    assert min(run.summary["agents"].values()) > 0.95  # games without names are left out
    obs = np.ones(1, "f")
    for seat in range(3):
        policy = yimpala.load(run, agent=f"seat_{seat}")
        assert (policy.act(obs), policy.act_many(np.ones((2, 1))).tolist()) == (seat, [seat] * 2)
    assert yimpala.load(run).probabilities(obs).max() < 0.9

    onnxruntime = pytest.importorskip("onnxruntime")
    yimpala.export(run, onnx=tmp_path / "seat.onnx", agent="seat_2")
    action, value = onnxruntime.InferenceSession(tmp_path / "seat.onnx").run(
        ["action", "value"], {"obs": obs[None]}
    )
    assert (action[0], value[0]) == (2, pytest.approx(policy.value(obs), abs=1e-4))


@pytest.mark.slow
def test_agents_that_see_pictures_know_which_they_are(train):
    pytest.importorskip("torch")
    options = {"env_args": {"image": True}, "images": "pixels", "actors": 1, "mode": "sync"}
    run = train(
        "toy_games:Seats", **options, steps=4000, batch_size=128, entropy_cost=0.01, lr=2e-3
    )
    assert run.summary["model"] == "small-cnn"
    assert yimpala.evaluate(run, episodes=1)["mean_return"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("has_state", [True, False])
def test_a_central_critic_sees_what_its_agent_does_not(train, has_state):
    options = QUICK | {"env_args": {"has_state": has_state}, "policies": "separate"}
    run = train("toy_games:Secret", **options, central_critic=True, steps=12_000)
    assert metrics(run)[-1]["explained_variance"] > 0.95  # alone, the first could explain nothing
    assert RunFolder(run).policy().policies[0].network.private == (3 if has_state else 2)
    policy = yimpala.load(run, agent="seat_0")
    assert policy.probabilities([1])[0] > 0.9
    assert "central" in error_of(policy.value, [1])


@pytest.mark.parametrize("masks", ["observation", "info"])
def test_masks_are_heeded_without_a_flag(masks):
    [trajectory] = trajectories(lambda: toy_games.Nim(masks), 1, unroll=100)
    steps = trajectory.by_policy[0]
    assert set(steps.actions[:, 0]) == {0, 1}
    assert set(steps.rewards[steps.ends == TERMINATED]) == {-1, 1}  # the loser hears of it too


def test_the_rate_of_self_play_falls_even_if_only_a_time_ends_it():
    timed = resolve("toy_games:Nim", {"self_play": True, "seconds": 60}).config
    counted = resolve(
        "toy_games:Nim", {"self_play": True, "seconds": 60, "steps": 5_000_000}
    ).config
    assert (timed.lr_horizon, timed.lr_floor) == (3_000_000, 0.2)
    assert (counted.lr_horizon, counted.lr_floor) == (5_000_000, 0.005)


@pytest.mark.slow
def test_self_play_finds_the_winning_strategy(train, tmp_path):
    run = train("toy_games:Nim", **QUICK, self_play=True, steps=20_000, eval_every=4000)
    assert_adds_up(run.summary)
    assert run.summary["best_eval"]["rating"] > 150
    assert run.summary["last_eval"]["win_rate"] > 0.85
    # The first player can force a win, and the second cannot.
    found = yimpala.evaluate(run, against="toy_games:perfect_nim", episodes=10, sample=False)
    assert (found["wins"], found["draws"], found["losses"]) == (5, 0, 5)
    assert found["agents"] == {"player_0": 1, "player_1": -1}
    assert yimpala.load(run).act({"observation": 5, "action_mask": [1, 1, 0]}) == 1
    assert "not legal" in error_of(yimpala.evaluate, run, against=lambda obs: 2)
    assert "several agents" in error_of(yimpala.record, run, dataset="nim/toy-v0")
    said = cli_in_process("eval", run.path, "--against", run.path, "--episodes", 20)
    assert "Won 10, drew 0 and lost 10." in said.stdout
    assert "--sample" in said.stderr

    pool = RunFolder(run).checkpoint().counters.pool.versions
    assert [frozen.version for frozen in pool] == list(range(0, run.summary["updates"] + 1, 8))
    later = RunFolder(yimpala.resume(run, steps=21_000, progress=False)).checkpoint().counters.pool
    assert [x.sha256() for x in later.versions[: len(pool)]] == [x.sha256() for x in pool]

    pytest.importorskip("imageio_ffmpeg")
    yimpala.evaluate(run, against="random", episodes=1, video=tmp_path / "nim.gif")
    assert (tmp_path / "nim.gif").read_bytes().startswith(b"GIF")
    page = yimpala.view(run, replay=False).html
    assert "Against a random player it wins" in page
    assert "return of player_1" in page


def test_a_frozen_players_moves_are_not_sent():
    found = trajectories(toy_games.Nim, 30, self_play=True, unroll=50)
    ends = sum(np.count_nonzero(t.by_policy[0].ends == TERMINATED) for t in found)
    assert ends / sum(len(t.episodes) for t in found) == pytest.approx(1.8, abs=0.06)


@pytest.mark.slow
def test_a_recurrent_player_counts_the_stones(train):
    options = {"env_args": {"masks": "info", "shows": False}, "policies": "separate"}
    run = train("toy_games:Nim", **QUICK | {"lr": 5e-3}, **options, recurrent=16, steps=25_000)
    assert min(yimpala.evaluate(run, against="random", episodes=60)["returns"][::2]) == 1


@pytest.mark.slow
def test_barrier_modes_repeat_and_a_run_goes_on(train):
    options = QUICK | {"actors": 2, "self_play": True, "eval_every": "none", "steps": 2000}
    first, second = (train("toy_games:Script", **options) for _ in range(2))
    assert first.summary["weights_sha256"] == second.summary["weights_sha256"]
    more = yimpala.resume(first, steps=3000, progress=False).summary
    assert_adds_up(more)
    assert more["gradient_steps"] > second.summary["gradient_steps"]
    started = resolve(None, {"init": str(first.path)})
    assert new_learner(started, resumed=False).state.weights.sha256() == more["weights_sha256"]


@pytest.mark.slow
def test_a_failed_game_is_replaced_and_calls_reach_the_new_one(train, cluster):
    def double(run):
        if run.metrics["updates"] == 1:
            run.call_envs("set_pay", 100)

    options = QUICK | {"env_args": {"fails": 300}, "envs_per_actor": 4, "engine": "cluster"}
    run = train("toy_games:Seats", **options, policies="separate", steps=5000, on_update=double)
    assert_adds_up(run.summary)
    assert run.summary["actor_restarts"] == 1
    assert run.summary["mean_return"] > 10


@pytest.mark.slow
def test_self_play_is_compared_against_a_random_player(tmp_path):
    options = QUICK | {"self_play": True, "steps": 4000, "eval_every": 2000, "progress": False}
    del options["lr"]
    vary = {"lr": [1e-9, 1e-2]}
    found = yimpala.benchmark(
        "compare", "toy_games:Nim", vary=vary, seeds=1, jobs=1, out=tmp_path, **options
    )
    untrained, trained = (trial["figures"]["final_score"] for trial in found.summary["trials"])
    assert trained > 0.7 > untrained
    assert found.summary["trials"][1]["curve"][-1][2] > 0.7
    assert "against a random player" in yimpala.view(*tmp_path.glob("runs/*")).html


@pytest.mark.slow
def test_a_loaded_policy_is_scored_as_it_acts(train, tmp_path):
    run = train(toy_games.Seats, steps=6000, **QUICK)
    yimpala.load(run, agent="seat_1").save(file := tmp_path / "a.msgpack")
    earned = [yimpala.evaluate(who, toy_games.Seats, episodes=1)["agents"] for who in (run, file)]
    assert [list(own.values()) for own in earned] == [[1, 1, 1], [0, 1, 0]]


def test_an_opponent_in_a_team_is_remarked_on(capsys):
    yimpala.evaluate(lambda _: 2, toy_games.Seats, against="random", episodes=9)
    assert "team" not in capsys.readouterr().err
    yimpala.evaluate("random", tuple_game(), against="random", episodes=9)
    assert "For a team, give --baseline" in capsys.readouterr().err


def tuple_game():
    example = runpy.run_path(ROOT / "examples/tuple_game.py")
    return functools.partial(example["TupleGame"], "faulty_envs:Pair-v0")


@pytest.mark.slow
def test_agents_in_gymnasiums_interface_are_pointed_to_an_example_that_trains(train):
    assert "examples/tuple_game.py" in error_of(train, "faulty_envs:Pair-v0", actors=1)
    run = train(tuple_game(), steps=4000, **QUICK)
    assert yimpala.evaluate(run, tuple_game(), episodes=1)["agents"] == {"agent_0": 2, "agent_1": 2}


def test_a_central_critic_leaves_each_agent_its_own_observation():
    [trajectory] = trajectories(toy_games.Whispers, 1, central_critic=True, unroll=100)
    obs = trajectory.by_policy[0].obs  # its bit, its seat, and then both bits
    named = obs[obs[:, 1:3].any(axis=1)]
    assert len(np.unique(named[:, -2:], axis=0)) == 4
    assert named[:, 0].tolist() == (named[:, 1:3] * named[:, -2:]).sum(axis=1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("env", ["toy_games:Whispers", "toy_games:Tolls"])
def test_a_resets_info_does_not_count(train, env):
    run = train(env, **QUICK, steps=1, info="cost:sum")
    assert run.summary["info"] == yimpala.evaluate(run, episodes=3)["info"] == {"cost": 2}


def test_in_a_game_that_drifts_both_players_take_each_side():
    class Drifting(toy_games.Tolls):
        games_so_far = itertools.count()

        def step(self, actions):
            obs, _, *rest = super().step(actions)
            level = next(self.games_so_far) / 100
            return obs, {"a_0": actions["a_0"] + level + 50, "a_1": actions["a_1"] + level}, *rest

    found = yimpala.evaluate(lambda _: 1, Drifting, against="random", baseline=lambda _: 0)[
        "baseline"
    ]
    assert not found["same_episodes"]
    assert [found[x] for x in ("low", "high")] == pytest.approx([1, 1], abs=0.01)


def test_a_reward_for_an_agent_that_has_left_is_learnt_from(train):
    run = train(toy_games.Legacy, steps=6000, mode="sync", actors=1)
    assert yimpala.evaluate(run, toy_games.Legacy, episodes=20)["mean_return"] == 1


@pytest.mark.slow
def test_self_play_finds_a_mixed_equilibrium(train):
    run = train(toy_games.Pennies, self_play=True, steps=150_000, mode="sync", actors=1)
    chances = [yimpala.load(run, agent=agent).probabilities(0)[0] for agent in "ab"]
    assert chances == pytest.approx([2 / 7, 2 / 7], abs=0.07)
