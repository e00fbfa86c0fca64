"""Trains a tic-tac-toe player and lets you play it: `python examples/tictactoe.py [SECONDS]`.

It needs the pettingzoo extra. The run is kept, so only the first start has to wait.
"""

import itertools
import sys
from pathlib import Path

import pettingzoo

import yimpala

GAME, RUN = "classic/tictactoe-v3", Path("runs/tictactoe")


def show(obs):
    """You are X. A free square shows its number."""
    squares = obs["observation"].reshape(9, 2)
    marks = ["X" if own else "O" if other else str(n) for n, (own, other) in enumerate(squares, 1)]
    print("\n" + "\n".join(" ".join(marks[row : row + 3]) for row in (0, 3, 6)))


def ask(obs):
    show(obs)
    free = [str(n) for n, legal in enumerate(obs["action_mask"], 1) if legal]
    while (answer := input("Your move: ").strip()) not in free:
        print(f"Choose one of {', '.join(free)}.")
    return int(answer) - 1


def play(env, you):
    env.reset()
    for agent in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        if terminated or truncated:
            if agent == you:
                show(obs)
                print({1: "You win.", 0: "A draw.", -1: "You lose."}[reward])
            env.step(None)
        else:
            env.step(ask(obs) if agent == you else yimpala.load(RUN, agent=agent).act(obs))


if __name__ == "__main__":
    if not RUN.exists():
        seconds = float(sys.argv[1]) if sys.argv[1:] else 30
        yimpala.train(GAME, self_play=True, seconds=seconds, out=RUN)
    env = pettingzoo.make("aec", GAME)
    try:
        for you in itertools.cycle(env.possible_agents):  # you start every other game
            play(env, you)
    except (EOFError, KeyboardInterrupt):
        print()
