"""Plays an episode in front of a camera. It runs in a child process, since renderers can crash."""

import contextlib
import dataclasses
import inspect
import math
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from ...actors.envs.factory import maker_of
from ...actors.envs.task import Task
from ...actors.playing.episodes import LONG_STEPS, play
from ...actors.playing.series import Series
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
    """One filmed episode: either a video, or the cart's position and the pole's angle."""

    episode_return: float = 0.0
    steps: int = 0
    shown_steps: int = 0  # a preview shows only the first ones
    cut: bool = False  # the episode had not ended at its limit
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
        """Play and film the first episode of a series."""
        task = self._task
        if task.vector_size:
            raise InputError(
                f"{task.factory.name} is a vector: to film, pass a single one as `env`."
            )
        arguments = {**task.factory.arguments, **self._render_mode()}
        factory = dataclasses.replace(task.factory, arguments=arguments)
        task = dataclasses.replace(task, factory=factory)
        # A longer episode would run for half an hour.
        limit = series.max_steps or max(task.time_limit or 0, LONG_STEPS)
        first = series._replace(episodes=1, max_steps=limit)
        with scratch_folder() as folder:
            file = Path(folder, f"clip{how.suffix}")
            with contextlib.closing(_Film(task.factory.name, how, file)) as film:
                [played] = play(task, policy, first, heartbeat=self._heartbeat, look=film.look)
            clip = film.clip
            clip.episode_return, clip.cut = played.total, played.cut
            clip.video = None if clip.cartpole else file.read_bytes()
        return clip

    def _render_mode(self) -> dict[str, str]:
        """The argument `render_mode`, if the environment takes it. It is also set afterwards."""
        maker = maker_of(self._task.factory.source)
        parameters = inspect.signature(maker).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        takes = "render_mode" in parameters
        if declared := getattr(maker, "metadata", {}).get("render_modes", []):
            offered = "rgb_array" in declared and (takes or takes_any)
        else:  # PettingZoo's games are made by functions that pass on all their arguments
            offered = takes or (takes_any and self._task.game is not None)
        return {"render_mode": "rgb_array"} if offered else {}


class _Film:
    """Takes the frames of one episode and writes them to a file. It fills in its `clip`."""

    def __init__(self, env_name: str, how: VideoOptions, file: Path) -> None:
        self._env_name, self._how, self._file = env_name, how, file
        self.clip = Clip()
        self._states = 0  # seen so far; one step of a game may be several
        self._stride = 1  # states from one frame to the next
        self._writer: Any = None

    def look(self, env: Any, steps: int) -> None:
        """See the environment's next state, and take a frame of it if one is due."""
        clip = self.clip
        if not self._states:
            self._begin(env)
        clip.steps = steps
        if not self._how.preview or self._states <= _PREVIEW_SECONDS * clip.steps_per_second:
            clip.shown_steps = steps
            if clip.cartpole is not None:
                clip.cartpole.append(tuple(np.round(env.unwrapped.state[::2], 3).tolist()))
            elif self._states % self._stride == 0:
                frame = _render(env, self._env_name)
                self._writer = self._writer or self._open_writer(*frame.shape[:2])
                self._writer.send(frame)
        self._states += 1

    def close(self) -> None:
        """Finish the file."""
        if self._writer:
            self._writer.close()

    def _begin(self, env: Any) -> None:
        clip, how = self.clip, self._how
        rate = getattr(env, "metadata", {}).get("render_fps") or clip.steps_per_second
        most = _PREVIEW_FPS if how.preview else _GIF_FPS if how.suffix == ".gif" else rate
        clip.steps_per_second, self._stride = rate, math.ceil(rate / most)
        if how.preview and type(env.unwrapped) is CartPoleEnv:
            clip.cartpole = []
        else:
            env.unwrapped.render_mode = "rgb_array"

    def _open_writer(self, height: int, width: int) -> Any:
        """Start ffmpeg for frames of this size. Returns a generator to send them to."""
        is_small, zoom = self._how.preview, math.ceil(_LEAST_WIDTH / width)
        wanted = min(width * zoom, _PREVIEW_WIDTH if is_small else math.inf) // 2 * 2
        scale = f"scale={wanted:.0f}:-2:flags={'neighbor' if zoom > 1 else 'area'}"
        if self._how.suffix == ".gif":
            encoding = {"codec": "gif", "pix_fmt_out": "pal8"}
            options = ["-vf", f"{scale},{_PALETTE}"]
        else:
            encoding = {"codec": "libx264"}
            options = ["-vf", scale, "-preset", "veryfast", "-crf", "30" if is_small else "20"]
        writer = need("imageio_ffmpeg", "Video").write_frames(
            str(self._file),
            (width, height),
            fps=self.clip.steps_per_second / self._stride,
            quality=None,
            macro_block_size=1,
            output_params=options,
            ffmpeg_log_level="error",
            **encoding,
        )
        next(writer)
        return writer


def _render(env: Any, name: str) -> Any:
    """The environment's present frame as RGB bytes. Says why and what to do if it has none."""
    try:
        frame = env.render()
    except NotImplementedError:
        frame = None
    except Exception as error:
        if isinstance(error, AssertionError) and "render_mode" in str(error):
            raise InputError(f"{name} does not render: {_UNDECLARED}") from None
        no_gl = "mujoco" in sys.modules and re.search("GL|gl[A-Z]|glfw", repr(error))
        remedy = _NO_GL if no_gl else ""
        if "pygame" in str(error):
            remedy = f" {how_to_install('video')}"
        raise InputError(f"{name} cannot render: {error!r}.{remedy}") from None
    if not (isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.shape[2] >= 3):
        raise InputError(f"{name} does not render: it gives no picture in `rgb_array` mode.")
    # Some environments draw with numbers from 0 to 1.
    scale = 255 if frame.dtype.kind in "fb" and frame.max() <= 1 else 1
    return np.ascontiguousarray(frame[..., :3] * scale, np.uint8)
