"""Episodes of a run's policies, as clips for the report or as a video file."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from ..actors.envs.factory import EnvSource
from ..core.child import Child, ChildError
from ..core.errors import InputError, RunError, warn
from ..core.files import check_target, write_whole
from ..core.imports import need
from ..policy.stored import StoredPolicy
from ..trainer.playing.evaluation import free_index, opponent_in, playing_config, stock_task
from ..trainer.playing.request import Playing
from ..trainer.progress.milestones import thinned
from ..trainer.storage.folder import RunFolder
from .video import Clip, VideoOptions, VideoRecorder, headless

_MOST_VIDEOS = 8


@contextlib.contextmanager
def _video_recorder(
    folder: RunFolder, env: EnvSource | None, policy: StoredPolicy, asked: Playing
) -> Iterator[Callable[[StoredPolicy, VideoOptions], Clip]]:
    config = playing_config(folder, env, asked)
    task = stock_task(config, env, policy, free_index(folder))
    against = opponent_in(task, asked)
    limit, purpose = config.hang_seconds, "the environment that is being filmed"
    child = Child(VideoRecorder, task, hang_seconds=limit, purpose=purpose, variables=headless())

    def film(policy: StoredPolicy, how: VideoOptions) -> Clip:
        child.send("film", policy, how._replace(against=against))
        try:
            clip: Clip = child.result()
        except ChildError as error:
            raise RunError(f"The environment could not be filmed. {error}") from None
        return clip

    try:
        yield film
    finally:
        child.close()


def milestone_clips(
    folder: RunFolder, env: EnvSource | None, remark: Callable[[str], None], trust: bool
) -> dict[int, Clip]:
    """An episode of each version that the run has kept, by version."""
    checkpoint, against = folder.checkpoint(), "random" if folder.config().self_play else None
    asked = Playing(episodes=1, trust=trust, against=against)
    stones = checkpoint.counters.progress.milestones
    how = VideoOptions(folder.config().seed, sample=True, preview=True)
    clips = {}
    remark("Playing episodes for the replay.")
    with _video_recorder(folder, env, checkpoint.policy, asked) as film:
        last = film(checkpoint.policy, how)
        earlier = (thinned(stones, _MOST_VIDEOS) if last.video else stones)[:-1]
        for number, stone in enumerate(earlier, 2):
            if last.video:
                remark(f"Filming episode {number} of {len(earlier) + 1}.")
            policy = checkpoint.policy.with_weights(stone.weights)
            clips[stone.weights.version] = film(policy, how)
    return clips | {checkpoint.policy.weights.version: last}


def save_video(run: Path, env: EnvSource | None, file: Path, asked: Playing) -> None:
    """Film the first episode that `evaluate` plays."""
    suffix = check_target(file, ".gif", ".mp4")
    need("imageio_ffmpeg", "Video")
    folder = RunFolder(run)
    policy = folder.policy(asked.best)
    with _video_recorder(folder, env, policy, asked) as film:
        clip = film(policy, VideoOptions(asked.seed, asked.max_steps, suffix, asked.sample))
    if not clip.video:
        raise InputError("The environment gave no frames to film.")
    write_whole(file, clip.video)
    if clip.cut and not asked.max_steps:
        warn(f"The video ends after {clip.steps:,} steps, before its episode. See --max-steps.")
