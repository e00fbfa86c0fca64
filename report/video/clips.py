"""Episodes of a run's policies, as clips for the report or as a video file."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...actors.envs.factory import EnvSource
from ...core.errors import InputError, RunError, warn
from ...core.files import check_target, write_whole
from ...core.imports import need
from ...core.processes.child import Child, ChildError
from ...policy.rules import AnyPolicy
from ...trainer.playing.evaluation import series_of
from ...trainer.playing.request import Playing
from ...trainer.playing.setup import PlaySetup, setup_of, setup_on
from ...trainer.progress.milestones import thinned
from ..content.run_record import RunRecord
from .recorder import Clip, VideoOptions, VideoRecorder, headless

_MOST_VIDEOS = 8


@contextlib.contextmanager
def _video_recorder(
    setup: PlaySetup, asked: Playing
) -> Iterator[Callable[[AnyPolicy, VideoOptions], Clip]]:
    """Start a child process, and yield a function that has it film one policy's episode."""
    config, task, series = setup.config, setup.task, series_of(setup, asked)
    limit, purpose = config.hang_seconds, "the environment that is being filmed"
    child = Child(VideoRecorder, task, hang_seconds=limit, purpose=purpose, variables=headless())

    def film(policy: AnyPolicy, how: VideoOptions) -> Clip:
        child.send("film", policy, series, how)
        try:
            clip: Clip = child.result()
        except ChildError as error:
            raise RunError(f"The environment could not be filmed. {error}") from None
        return clip

    with contextlib.closing(child):
        yield film


def milestone_clips(
    run: RunRecord, env: EnvSource | None, remark: Callable[[str], None], trust: bool
) -> dict[int, Clip]:
    """An episode of each kept version that was trained on the present environment, by version."""
    folder, checkpoint = run.folder, run.folder.checkpoint()
    asked = Playing(
        episodes=1,
        seed=run.settings["seed"],
        sample=True,
        trust=trust,
        against=run.objective.against,
    )
    kept = checkpoint.counters.progress.milestones
    milestones = [milestone for milestone in kept if milestone.env_steps > run.task_changed_at]
    how = VideoOptions(preview=True)
    clips = {}
    remark("Playing episodes for the videos.")
    setup = setup_on(folder, checkpoint.policy, env, asked)
    with _video_recorder(setup, asked) as film:
        last = film(checkpoint.policy, how)
        earlier = (thinned(milestones, _MOST_VIDEOS) if last.video else milestones)[:-1]
        for number, milestone in enumerate(earlier, 1):
            if last.video:
                remark(f"Filming earlier version {number} of {len(earlier)}.")
            policy = checkpoint.policy.with_weights(milestone.weights)
            clips[milestone.weights.version] = film(policy, how)
    return clips | {checkpoint.policy.weights.version: last}


def save_video(who: Any, env: EnvSource | None, file: Path, asked: Playing) -> None:
    """Film the first episode that `evaluate` plays."""
    suffix = check_target(file, ".gif", ".mp4")
    need("imageio_ffmpeg", "Video")
    setup = setup_of(who, env, asked, held_out=not asked.training_env)
    with _video_recorder(setup, asked) as film:
        clip = film(setup.player, VideoOptions(suffix))
    if not clip.video:
        raise InputError("The environment gave no frames to film.")
    write_whole(file, clip.video)
    if clip.cut and not asked.max_steps:
        warn(f"The video ends after {clip.steps:,} steps, before its episode. See --max-steps.")
