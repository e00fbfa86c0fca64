"""Toy games with known answers."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Named:
    """Spaces by agent, which PettingZoo wants to be the same objects each time."""

    metadata = {"name": "toy", "render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = None

    def observation_space(self, agent):
        return self.sees[agent]

    def action_space(self, agent):
        return self.does[agent]

    def render(self):
        return np.full((8, 8, 3), 40 * (self.time % 6), np.uint8)

    def close(self):
        pass


class Script(Named, AECEnv):
    """Whatever they do: red_0 moves twice in a row, red_1 is knocked out, and blue joins late."""

    # Who moves, and what each earns by that move.
    MOVES = (
        ("red_0", {"red_0": 1, "red_1": 0.5}),
        ("red_0", {"red_0": 2}),
        ("red_1", {"red_0": -1, "red_1": 1}),
        ("red_0", {"red_1": -3}),
        ("blue", {"blue": 1, "red_0": 0.5}),
        ("red_0", {"blue": 0.25}),
        ("blue", {"blue": 2, "red_0": -2}),
    )

    def __init__(self, truncates=False):
        self.possible_agents, self.truncates = ["red_0", "red_1", "blue"], truncates
        red, blue = spaces.Discrete(8), spaces.Box(0, 1, (8,))
        self.sees = {"red_0": red, "red_1": red, "blue": blue}
        self.does = dict.fromkeys(("red_0", "red_1"), spaces.Discrete(2))
        self.does["blue"] = spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, [], "red_0"
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.join("red_0")
        self.join("red_1")

    def join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent] = self.truncations[agent] = False
        self.infos[agent] = {}

    def observe(self, agent):
        return np.eye(8, dtype="f")[self.time] if agent == "blue" else np.int64(self.time)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        assert self.does[agent].contains(action)
        self._cumulative_rewards[agent] = 0
        self.rewards = dict.fromkeys(self.agents, 0) | self.MOVES[self.time][1]
        self._accumulate_rewards()
        self.time += 1
        if self.time == len(self.MOVES):
            ends = self.truncations if self.truncates else self.terminations
            ends.update(dict.fromkeys(self.agents, True))
            return None
        self.agent_selection = self.MOVES[self.time][0]
        if self.time == 4:
            self.terminations["red_1"] = True
            self.join("blue")
            self._deads_step_first()
        return None


class Crowd(Named, ParallelEnv):
    """Agent i is there from step i, for `lives[i]` steps, and earns i + 1 for each of them."""

    def __init__(self, lives=(4, 1, 2)):
        self.lives, self.possible_agents = lives, list(range(len(lives)))  # ids need be no text
        self.sees = dict.fromkeys(self.possible_agents, spaces.Discrete(8))
        self.does = dict.fromkeys(self.possible_agents, spaces.Discrete(2))

    def present(self):
        return [i for i, life in enumerate(self.lives) if i <= self.time < i + life]

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, [0]
        return {0: 0}, {0: {}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = self.present()
        told = {*actions, *self.agents}
        rewards = {i: (i + 1) * (i in actions) for i in told}
        ends, infos = (
            {i: i not in self.agents for i in told},
            {i: {"time": self.time} for i in told},
        )
        return dict.fromkeys(told, self.time), rewards, ends, dict.fromkeys(told, False), infos


class Seats(Named, ParallelEnv):
    """All see the same, and each is paid for naming its own number. The state shows a bonus."""

    def __init__(self, names=("seat_0", "seat_1", "seat_2"), image=False, fails=None):
        self.possible_agents, self.fails, self.time = list(names), fails, 0
        space = spaces.Box(0, 255, (12, 12, 3), np.uint8) if image else spaces.Box(0, 1, (1,))
        self.sees = dict.fromkeys(names, space)
        self.does = dict.fromkeys(names, spaces.Discrete(len(names)))
        self.obs, self.pay = dict.fromkeys(names, space.high), 1

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return self.obs, {agent: {} for agent in self.agents}

    def set_pay(self, pay):
        self.pay = pay

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        if self.time == self.fails:
            raise RuntimeError("the board fell over")
        rewards = {x: self.pay * (actions[x] == n) for n, x in enumerate(self.agents)}
        over, self.agents = dict.fromkeys(self.agents, True), []
        return self.obs, rewards, over, dict.fromkeys(over, False), {x: {} for x in over}


class Secret(Seats):
    """Only the second sees a coin, for which all are paid 10 more."""

    def __init__(self, has_state=True):
        super().__init__(("seat_0", "seat_1"))
        self.rng = np.random.default_rng()
        if has_state:
            self.state = lambda: np.array([self.coin, 0, 0], "f")

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.coin = self.rng.integers(2)
        self.obs = {"seat_0": np.ones(1, "f"), "seat_1": np.array([self.coin], "f")}
        return super().reset()

    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, {agent: own + 10 * self.coin for agent, own in rewards.items()}, *rest


class Nim(Named, AECEnv):
    """Take 1 or 2 of 7 stones, and win with the last. Whoever leaves a multiple of 3 wins.

    Taking 3 is never legal. `masks` says where the mask is. Unless it `shows` the stones, a
    player sees only what was just taken.
    """

    def __init__(self, masks="observation", shows=True):
        self.possible_agents, self.masks, self.shows = ["player_0", "player_1"], masks, shows
        space = spaces.Discrete(8)
        if masks == "observation":
            space = spaces.Dict(observation=space, action_mask=spaces.Box(0, 1, (3,), np.int8))
        self.sees = dict.fromkeys(self.possible_agents, space)
        self.does = dict.fromkeys(self.possible_agents, spaces.Discrete(3))

    def reset(self, seed=None, options=None):
        self.agents, self.stones, self.time, self.taken = self.possible_agents[:], 7, 0, 0
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.select()

    def select(self):
        self.agent_selection = self.agents[self.time % 2]
        self.infos = {agent: {} for agent in self.agents}
        if self.masks == "info":
            self.infos = {agent: {"action_mask": self.mask(agent)} for agent in self.agents}

    def mask(self, agent):
        legal = [self.stones > 0, self.stones > 1, False]
        return np.array(legal, np.int8) * (agent == self.agent_selection)

    def observe(self, agent):
        seen = np.int64(self.stones if self.shows else self.taken)
        return (
            seen if self.masks == "info" else {"observation": seen, "action_mask": self.mask(agent)}
        )

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        assert self.mask(agent)[action], "an illegal move"
        self.stones, self.taken, self.time = self.stones - action - 1, action + 1, self.time + 1
        if not self.stones:
            self.rewards = dict.fromkeys(self.agents, -1) | {agent: 1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return self.select()


def perfect_nim(obs):
    return max(obs["observation"] % 3 - 1, 0)


class Whispers(Named, AECEnv):
    """Each in turn is paid for repeating its own bit. `observe` writes into one array.

    The reset's info has a cost of 100, and each move's one of 1.
    """

    def __init__(self):
        self.possible_agents, self.shown = ["a_0", "a_1"], np.zeros(1, np.float32)
        self.sees = dict.fromkeys(self.possible_agents, spaces.Box(0, 1, (1,)))
        self.does = dict.fromkeys(self.possible_agents, spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.agent_selection = list(self.possible_agents), "a_0"
        self.bits = {agent: self.rng.integers(2) for agent in self.agents}
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {"cost": 100} for agent in self.agents}

    def observe(self, agent):
        self.shown[0] = self.bits[agent]
        return self.shown

    def step(self, action):
        if self.terminations[agent := self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = float(action == self.bits[agent])
        self.infos[agent]["cost"] = 1
        self.terminations = dict.fromkeys(self.agents, agent == "a_1")
        self.agent_selection = "a_1" if agent == "a_0" else "a_0"


class Tolls(Named, ParallelEnv):
    """One step for two. The reset's info has a cost of 100, and the step's one of 1."""

    possible_agents = ("a_0", "a_1")
    sees = does = dict.fromkeys(possible_agents, spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {"cost": 100} for agent in self.agents}

    def step(self, actions):
        self.agents, over = [], dict.fromkeys(actions, True)
        return actions, actions, over, {}, {agent: {"cost": 1} for agent in actions}


class Legacy(Named, ParallelEnv):
    """Agent b names a cue and leaves. Two steps later, both are paid if it was right."""

    def __init__(self):
        self.possible_agents, self.rng = ["a", "b"], np.random.default_rng(0)
        self.sees, self.does = (dict.fromkeys("ab", spaces.Discrete(3)) for _ in range(2))

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.cue = 0, ["a", "b"], self.rng.integers(3)
        return {"a": 0, "b": self.cue}, {"a": {}, "b": {}}

    def step(self, actions):
        self.time += 1
        if "b" in actions:
            self.pay = float(actions["b"] == self.cue)
        self.agents = ["a"] if self.time < 3 else []
        rewards = dict.fromkeys(actions, 0.0) if self.agents else dict.fromkeys("ab", self.pay)
        return self.told(actions, rewards)

    def told(self, actions, rewards):
        ends, infos = {x: x not in self.agents for x in actions}, {x: {} for x in actions}
        return dict.fromkeys(actions, 0), rewards, ends, dict.fromkeys(actions, False), infos


class Pennies(Legacy):
    """Matching pennies, where two heads pay 4 and all else 1. Each should play heads 2 in 7."""

    def __init__(self):
        super().__init__()
        self.does = dict.fromkeys("ab", spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return {"a": 0, "b": 0}, {"a": {}, "b": {}}

    def step(self, actions):
        won, self.agents = [[4, -1], [-1, 1]][actions["a"]][actions["b"]], []
        return self.told(actions, {"a": won, "b": -won})
