"""Plays an episode in front of a camera. It runs in a child process, since renderers can crash."""

import contextlib
import dataclasses
import inspect
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from ...actors.envs.factory import maker_of
from ...actors.envs.task import Task
from ...actors.playing.episodes import LONG_STEPS, play
from ...actors.playing.series import Look, Outcome, Series
from ...core.errors import InputError
from ...core.files import scratch_folder
from ...core.imports import how_to_install, need
from ...core.processes.heartbeat import Heartbeat
from ...policy.rules import AnyPolicy

# Browsers slow down a GIF of more than 50 frames a second.
_PREVIEW_FPS, _GIF_FPS = 25, 50
_LEAST_WIDTH, _PREVIEW_WIDTH, _PREVIEW_SECONDS = 320, 480, 15
# A palette for each frame: one for all would hold the whole video in memory.
_PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_UNDECLARED = "its metadata lists no `rgb_array` among its `render_modes`."
_NO_GL = (
    " With no screen, MuJoCo renders through EGL: run `apt install libegl1 libgl1 libgl1-mesa-dri`,"
    " and leave MUJOCO_GL unset or set it to egl."
)


class VideoOptions(NamedTuple):
    """How to film an episode."""

    suffix: str = ".mp4"
    # For the report: a short, small video, and CartPole as numbers.
    preview: bool = False


@dataclasses.dataclass
class Clip:
    """One episode. It has either a video or the cart's position and the pole's angle."""

    episode_return: float = 0.0
    steps: int = 0
    shown_steps: int = 0
    cut: bool = False  # it had not ended by then
    steps_per_second: float = 30
    video: bytes | None = None
    cartpole: list[tuple[float, float]] | None = None


def headless() -> dict[str, str]:
    """Variables for rendering with no screen. Some libraries read them as they are imported."""
    ours = {
        "SDL_VIDEODRIVER": "offscreen",  # under "dummy", some environments draw nothing
        "SDL_AUDIODRIVER": "dummy",
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        ours["MUJOCO_GL"] = "egl"
    return {name: os.environ.get(name, value) for name, value in ours.items()}


class VideoRecorder:
    """Films policies on one task."""

    def __init__(self, heartbeat: Heartbeat, task: Task) -> None:
        self._heartbeat, self._task = heartbeat, task

    def film(self, policy: AnyPolicy, series: Series, how: VideoOptions) -> Clip:
        """Play the first episode of a series."""
        task, clip = self._task, Clip()
        if task.vector_size:
            raise InputError(
                f"{task.factory.name} is a vector: to film, pass a single one as `env`."
            )
        with scratch_folder() as folder:
            file = Path(folder, f"clip{how.suffix}")
            with contextlib.closing(self._recorder(clip, how, file)) as recorder:
                next(recorder)
                arguments = {**task.factory.arguments, **self._render_mode()}
                factory = dataclasses.replace(task.factory, arguments=arguments)
                task = dataclasses.replace(task, factory=factory)
                played = self._play(task, policy, series, lambda *seen: recorder.send(seen))
                clip.episode_return, clip.cut = played.total, played.cut
            clip.video = None if clip.cartpole else file.read_bytes()
        return clip

    def _play(self, task: Task, policy: AnyPolicy, series: Series, look: Look) -> Outcome:
        # A longer one would run for half an hour.
        limit = series.max_steps or max(task.time_limit or 0, LONG_STEPS)
        first = series._replace(episodes=1, max_steps=limit)
        [played] = play(task, policy, first, heartbeat=self._heartbeat, look=look)
        return played

    def _render_mode(self) -> dict[str, str]:
        """The argument, if the environment takes it. Otherwise it is set afterwards."""
        maker = maker_of(self._task.factory.source)
        parameters = inspect.signature(maker).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        takes = "render_mode" in parameters
        if declared := getattr(maker, "metadata", {}).get("render_modes", []):
            offered = "rgb_array" in declared and (takes or takes_any)
        else:  # PettingZoo's games are made by functions that pass on all their arguments
            offered = takes or (takes_any and self._task.game is not None)
        return {"render_mode": "rgb_array"} if offered else {}

    def _recorder(self, clip: Clip, how: VideoOptions, file: Path) -> Generator[None, Any, None]:
        """Is sent the environment at each of its states."""
        env, _ = yield
        rate = clip.steps_per_second = (
            getattr(env, "metadata", {}).get("render_fps") or clip.steps_per_second
        )
        last = _PREVIEW_SECONDS * rate if how.preview else math.inf
        most = _PREVIEW_FPS if how.preview else _GIF_FPS if how.suffix == ".gif" else rate
        stride = math.ceil(rate / most)
        with contextlib.ExitStack() as stack:
            if how.preview and type(env.unwrapped) is CartPoleEnv:
                states: list[tuple[float, float]] = []
                clip.cartpole, stride = states, 1

                def shoot() -> None:
                    states.append(tuple(np.round(env.unwrapped.state[::2], 3).tolist()))
            else:
                env.unwrapped.render_mode = "rgb_array"
                add = stack.enter_context(_video(file, rate / stride, how.preview))

                def shoot() -> None:
                    add(self._frame(env))

            for state in itertools.count():  # one step of a game may be several decisions
                if state <= last:
                    clip.shown_steps = clip.steps
                    if state % stride == 0:
                        shoot()
                _, clip.steps = yield

    def _frame(self, env: Any) -> Any:
        name = self._task.factory.name
        try:
            frame = env.render()
        except NotImplementedError:
            frame = None
        except Exception as error:
            if isinstance(error, AssertionError) and "render_mode" in str(error):
                raise InputError(f"{name} does not render: {_UNDECLARED}") from None
            remedy = f" {how_to_install('video')}"
            no_gl = "mujoco" in sys.modules and re.search("GL|gl[A-Z]|glfw", repr(error))
            remedy = remedy if "pygame" in str(error) else _NO_GL if no_gl else ""
            raise InputError(f"{name} cannot render: {error!r}.{remedy}") from None
        if not (isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.shape[2] >= 3):
            raise InputError(f"{name} does not render: it gives no picture in `rgb_array` mode.")
        # Some environments draw with numbers from 0 to 1.
        scale = 255 if frame.dtype.kind in "fb" and frame.max() <= 1 else 1
        return np.ascontiguousarray(frame[..., :3] * scale, np.uint8)


@contextlib.contextmanager
def _video(file: Path, fps: float, small: bool) -> Iterator[Callable[[Any], None]]:
    """A function that adds a frame. The first one sets the size."""
    writers: list[Any] = []

    def add(frame: Any) -> None:
        if not writers:
            height, width = frame.shape[:2]
            zoom = math.ceil(_LEAST_WIDTH / width)
            wanted = min(width * zoom, _PREVIEW_WIDTH if small else math.inf) // 2 * 2
            scale = f"scale={wanted:.0f}:-2:flags={'neighbor' if zoom > 1 else 'area'}"
            if file.suffix == ".gif":
                encoding = {"codec": "gif", "pix_fmt_out": "pal8"}
                options = ["-vf", f"{scale},{_PALETTE}"]
            else:
                encoding = {"codec": "libx264"}
                options = ["-vf", scale, "-preset", "veryfast", "-crf", "30" if small else "20"]
            writer = need("imageio_ffmpeg", "Video").write_frames(
                str(file),
                (width, height),
                fps=fps,
                quality=None,
                macro_block_size=1,
                output_params=options,
                ffmpeg_log_level="error",
                **encoding,
            )
            writers.append(writer)
            next(writer)
        writers[0].send(frame)

    try:
        yield add
    finally:
        for writer in writers:
            writer.close()
