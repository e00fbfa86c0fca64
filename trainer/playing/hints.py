"""What a user should know about a score that `eval` has just found."""

import statistics
from collections.abc import Iterator, Sequence

from ...actors.playing.series import Outcome
from ..progress.objective import Objective
from ..progress.scores import Score, Verdict
from .request import Playing
from .scoring import ENDLESS
from .setup import PlaySetup

ENDLESS_WARNING = f"Warning: {ENDLESS} Or say where to cut it, with --max-steps."


def hints(
    setup: PlaySetup,
    asked: Playing,
    score: Score,
    outcomes: Sequence[Outcome],
    verdict: Verdict | None,
) -> Iterator[str]:
    """A line for each thing that may make the score misleading."""
    scores = [score, verdict.theirs] if verdict else [score]
    if not asked.max_steps and any(own.cut_episodes for own in scores):
        yield ENDLESS_WARNING
    if _episodes_also_chose_policy(setup, score):
        yield (
            "These episodes also chose this policy, since the environment gives the same ones for "
            "any seed. So the score flatters it. For a fair one, score it on other data."
        )
    if _is_far_below_training(setup, score, outcomes):
        assert setup.summary
        yield (
            f"The likeliest actions score far below the {setup.summary.mean_return:.4g} of "
            "training, which samples its actions. They may be stuck in a loop: try --sample."
        )
    yield from _game_hints(setup, asked, outcomes)


def _episodes_also_chose_policy(setup: PlaySetup, score: Score) -> bool:
    """Whether the scored episodes are the very ones on which the best policy was chosen."""
    best, ours = setup.summary and setup.summary.best, score.conditions
    if not (setup.summary and best and ours and ours.starts):
        return False
    if best.env_steps != score.env_steps or best.env_steps == setup.summary.env_steps:
        return False
    choosing = best.check and best.check.ours, setup.summary.best_eval
    return any(x and x.conditions and x.conditions.starts == ours.starts for x in choosing)


def _is_far_below_training(setup: PlaySetup, score: Score, outcomes: Sequence[Outcome]) -> bool:
    """Whether the last policy, on its own task, scores far below its training return."""
    summary, conditions = setup.summary, score.conditions
    if not (summary and conditions) or summary.objective.returns != "mean_return":
        return False
    is_same_task = summary.task.fingerprint in (None, conditions.task)
    if summary.mean_return is None or conditions.against or conditions.max_steps:
        return False
    if conditions.sampled or not is_same_task or score.env_steps != summary.env_steps:
        return False
    noise = statistics.pstdev(outcome.total for outcome in outcomes) / len(outcomes) ** 0.5
    return bool(summary.mean_return - score.mean_return > abs(summary.mean_return) / 3 + 2 * noise)


def _game_hints(setup: PlaySetup, asked: Playing, games: Sequence[Outcome]) -> Iterator[str]:
    if asked.against is None:
        if Objective.of(dict(setup.config)).against:
            yield "It played itself, which says little of its strength. Give --against random."
        return
    kinds = len({(game.total, game.length) for game in games})
    if not asked.sample and asked.against != "random" and kinds <= 2 < len(games) / 4:
        yield "These games may all be the same one or two. For varied ones, give --sample."
    are_all_drawn = all(game.result == 0 and not game.cut for game in games)
    if are_all_drawn and len({game.total for game in games}) > 1:
        yield "All sides earned the same in each game, as in a team. For a team, give --baseline."
