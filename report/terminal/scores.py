"""What `eval` and `record` print."""

from typing import Any

from ...trainer.display import agents_text, score_text, wrappers_change
from ...trainer.options.masking import without_credentials
from ...trainer.options.texts import arguments_text
from ...trainer.progress.paired import Paired


def score_lines(score: dict[str, Any], name: str) -> str:
    """The result of `evaluate` as text, with any baseline's. `name` is that of the player."""
    lines = [f"Mean return {_returns_text(score)}"]
    if "held_out" in score:
        arguments = arguments_text(without_credentials(score["held_out"]))
        lines.insert(0, f"On the held-out environment, with {arguments}:")
    if baseline := score.get("baseline"):
        paired = Paired(baseline["difference"], baseline["low"], baseline["high"])
        if baseline["same_episodes"] is False:
            lines.append(
                "The environment did not give both the same episodes, so they played as many "
                f"again, taking turns. The first then had {score_text(baseline['own_return'])}."
            )
        lines.append(f"Baseline: mean return {_returns_text(baseline)}".replace("\n", "\n  "))
        lines.append(paired.sentence(name, baseline["name"]))
    return "\n".join(lines)


def _returns_text(score: dict[str, Any]) -> str:
    mean, std, low, high = (score_text(score[f"{x}_return"]) for x in ("mean", "std", "min", "max"))
    episodes = "1 episode" if score["episodes"] == 1 else f"{score['episodes']} episodes"
    return (
        f"{mean} ± {std} over {episodes} (from {low} to {high}), "
        f"mean length {score['mean_length']:.1f}{remarks(score)}"
    )


def remarks(score: dict[str, Any]) -> str:
    """The lines that follow a mean return: the user's figures, agents, wins, cuts and wrappers."""
    lines = [f"Mean {name} {value:.4g}" for name, value in score.get("info", {}).items()]
    if "agents" in score:
        lines.append(f"By agent: {agents_text(score['agents'])}")
    if "wins" in score:
        lines.append("Won {wins}, drew {draws} and lost {losses}.".format(**score))
    if cut := score["cut_episodes"]:
        lines.append(f"{cut} of these episodes {'were' if cut > 1 else 'was'} cut before the end.")
    if wrappers_change(score["mean_return"], score["task_return"]):
        changers = " and ".join(score["reward_wrappers"]) or "a wrapper"
        lines.append(
            f"The rewards are as {changers} changes them. "
            f"The task's own mean return is {score_text(score['task_return'])}."
        )
    return "".join(f"\n{line}" for line in lines)
