"""Yardsticks for PettingZoo's board games, and OpenSpiel's Kuhn poker as one of its games."""

import functools
import random

import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Discrete

_LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)


@functools.cache
def _worth(ours, theirs):
    """Of a tic-tac-toe position to the player who is to move."""
    if any(theirs.issuperset(line) for line in _LINES):
        return -1
    free = set(range(9)) - ours - theirs
    return max((-_worth(theirs, ours | {move}) for move in free), default=0)


def perfect_moves(obs):
    """All of tic-tac-toe's that give nothing away."""
    ours, theirs = (frozenset(np.flatnonzero(obs["observation"][..., n]).tolist()) for n in (0, 1))
    legal = np.flatnonzero(obs["action_mask"]).tolist()
    return [move for move in legal if -_worth(theirs, ours | {move}) == _worth(ours, theirs)]


def lost_to_perfect_play(policies):
    """The tic-tac-toe games that they lose, and all that a perfect player can choose among."""
    env, results = pettingzoo.make("aec", "classic/tictactoe-v3"), []

    def explore(seat, moves):
        env.reset()
        for move in moves:
            env.step(move)
        if env.terminations[seat]:
            return results.append(env.rewards[seat])
        obs = env.last()[0]
        own = env.agent_selection == seat
        for move in [policies[seat].act(obs)] if own else perfect_moves(obs):
            explore(seat, [*moves, move])

    for seat in policies:
        explore(seat, [])
    return results.count(-1), len(results)


def _has_four(stones):
    """A board's stones are bits, seven to a column."""
    pairs = ((step, stones & stones >> step) for step in (1, 6, 7, 8))
    return any(pair & pair >> 2 * step for step, pair in pairs)


def two_ply(obs):
    """Connect Four: it wins if it can, and else takes any move after which it cannot be beaten."""
    planes = obs["observation"][::-1]
    bits = (np.argwhere(planes[..., n]).tolist() for n in (0, 1))
    ours, theirs = (sum(1 << 7 * column + row for row, column in own) for own in bits)

    def drops(taken):
        heights = ((taken >> 7 * column & 63).bit_length() for column in range(7))
        return {column: 1 << 7 * column + row for column, row in enumerate(heights) if row < 6}

    def worth(stone):
        replies = drops(ours | theirs | stone).values()
        return 1 if _has_four(ours | stone) else -any(_has_four(theirs | x) for x in replies)

    worths = {column: worth(stone) for column, stone in drops(ours | theirs).items()}
    return random.choice([column for column in worths if worths[column] == max(worths.values())])


class KuhnPoker(pettingzoo.AECEnv):
    """OpenSpiel's. Shimmy 2.1's wrapper won't do: it cuts the game after the first move."""

    metadata = {"name": "kuhn_poker"}  # noqa: RUF012
    possible_agents = ("player_0", "player_1")

    def __init__(self):
        import pyspiel

        self.game, self.random = pyspiel.load_game("kuhn_poker"), random.Random()
        self.spaces = Box(0, 1, self.game.information_state_tensor_shape()), Discrete(2)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def observe(self, agent):
        return np.array(self.hand.information_state_tensor(self.possible_agents.index(agent)), "f")

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random.seed(seed)
        self.agents, self.hand = list(self.possible_agents), self.game.new_initial_state()
        for card in self.random.sample(range(3), 2):
            self.hand.apply_action(card)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self._look()

    def step(self, action):
        if self.hand.is_terminal():
            return self._was_dead_step(action)
        self.hand.apply_action(action)
        return self._look()

    def _look(self):
        self.rewards = dict(zip(self.agents, self.hand.returns(), strict=True))
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, self.hand.is_terminal())
        self.agent_selection = self.agents[max(self.hand.current_player(), 0)]


def exploitability(policies):
    """OpenSpiel's own figure: what a best response wins in a game, averaged over both seats."""
    import pyspiel
    from open_spiel.python import policy
    from open_spiel.python.algorithms import exploitability

    def chances(state):
        own = policies[f"player_{state.current_player()}"]
        return dict(enumerate(own.probabilities(state.information_state_tensor())))

    game = pyspiel.load_game("kuhn_poker")
    return exploitability.exploitability(game, policy.tabular_policy_from_callable(game, chances))
