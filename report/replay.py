"""Episodes of a run's policies, as clips for the report or as a video file."""

import concurrent.futures
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from ..actors.child import Child
from ..actors.pulse import TICKS, Silence
from ..actors.recipe import EnvSource
from ..policy.errors import InputError, RunError
from ..policy.extras import need
from ..policy.files import check_target, write_whole
from ..policy.policy import StoredPolicy
from ..trainer.commands import stock_task
from ..trainer.config import Config, validate
from ..trainer.folder import RunFolder
from ..trainer.milestones import thinned
from .film import Clip, Shot, Studio

_MOST_VIDEOS = 8


@contextlib.contextmanager
def _studio(
    config: Config, env: EnvSource | None, policy: StoredPolicy
) -> Iterator[Callable[[StoredPolicy, Shot], Clip]]:
    child = Child(Studio, stock_task(config, env, policy))

    def film(policy: StoredPolicy, shot: Shot) -> Clip:
        clip, silence = child.call("film", policy, shot), Silence(config.hang_seconds)
        while not concurrent.futures.wait([clip], 0.5).done:
            if silence.too_long(child.pulse[TICKS], busy=True):
                raise RunError("The environment hung while it was being filmed.")
        if isinstance(clip.exception(), concurrent.futures.BrokenExecutor):
            raise RunError(f"The environment died of {child.death()} while it was being filmed.")
        result: Clip = clip.result()
        return result

    try:
        yield film
    finally:
        child.close(grace=0.5)


def milestone_clips(
    folder: RunFolder, env: EnvSource | None, remark: Callable[[str], None]
) -> dict[int, Clip]:
    """An episode of each version that the run has kept, by version."""
    config, checkpoint = folder.config(), folder.checkpoint()
    stones, shot = checkpoint.tally.milestones, Shot(config.seed, preview=True)
    clips = {}
    remark("Playing episodes for the replay.")
    with _studio(config, env, checkpoint.policy) as film:
        last = film(checkpoint.policy, shot)
        earlier = (thinned(stones, _MOST_VIDEOS) if last.video else stones)[:-1]
        for number, stone in enumerate(earlier, 2):
            if last.video:
                remark(f"Filming episode {number} of {len(earlier) + 1}.")
            policy = msgspec.structs.replace(checkpoint.policy, weights=stone.weights)
            clips[stone.weights.version] = film(policy, shot)
    return clips | {checkpoint.policy.weights.version: last}


def save_video(
    run: str | Path, env: EnvSource | None, file: Path, best: bool, seed: int, max_steps: int | None
) -> None:
    """Film the first episode that `evaluate` plays."""
    suffix = check_target(file, ".gif", ".mp4")
    validate({"seed": seed, "episode_cap": max_steps})
    need("imageio_ffmpeg", "Video")
    folder = RunFolder(run)
    config, policy = folder.config(), folder.policy(best)
    with _studio(config, env, policy) as film:
        video = film(policy, Shot(seed, max_steps, suffix)).video
    if not video:
        raise InputError(f"{config.env} gave no frames to film.")
    write_whole(file, video)
