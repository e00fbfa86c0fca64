"""Refuses the options that a game of several agents does not work with, or that need one."""

from ...actors.envs.task import Task
from ...core.errors import InputError
from ...learner.algorithm import algorithm_named
from ..options.config import Config


def check_game(config: Config, task: Task) -> None:
    """Raise for the first option that does not work with the task's number of agents."""
    name, game = task.factory.name, task.game
    if not game:
        asked = {"--policies": config.policies != ("auto",)}
        asked |= {"--central-critic": config.central_critic, "--self-play": config.self_play}
        if flag := next(filter(asked.get, asked), None):
            raise InputError(f"{flag} is for PettingZoo's games, but {name} has one agent.")
        return
    central = config.central_critic
    refused = {
        f"{config.algo} does not work with several agents. Use --algo impala or ppo": (
            not algorithm_named(config.algo).plays_games
        ),
        "--replay-share does not work with more than one policy": (
            config.replay_share and len(game.teams) > 1
        ),
        "--max-staleness does not work with a turn-based game, where a move is complete only at "
        "its agent's next turn": config.max_staleness is not None and game.turn_based,
        "--central-critic does not work with --recurrent": central and config.recurrent,
        "--central-critic does not work with --critic shared": central
        and config.critic == "shared",
        "--central-critic does not work with a CNN, or with a --model, --device or --precision "
        "that needs PyTorch. For images, give --model mlp": central
        and not config.uses_compiled_mlp,
        "--target-return does not work with --self-play, whose returns say nothing. Give --steps "
        "or --seconds": config.self_play and config.target_return is not None,
        f"--self-play needs opponents, but {name} has one agent": (
            config.self_play and len(game.sides) < 2
        ),
    }
    if reason := next(filter(refused.get, refused), None):
        raise InputError(f"{reason}.")


def describe_game(config: Config, task: Task) -> str:
    """A game's policies and features, for the first line of a run. Empty for a single agent."""
    if not task.game:
        return ""
    teams = [
        " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} others"
        for names, *_ in task.game.teams
    ]
    shown = "; ".join(teams[:6]) + ("; ..." if len(teams) > 6 else "")
    features = {"masks": config.action_mask, "a central critic": config.central_critic}
    features["self-play"] = config.self_play
    used = " and ".join(filter(features.get, features))
    return (
        f". {'One policy' if len(teams) == 1 else f'{len(teams)} policies'} ({shown})"
        + (f", with {used}" if used else "")
        + ". A step is one agent's decision"
    )
