import ctypes.util
import json
import os

import numpy as np
import pytest
from helpers import cli
from PIL import Image
from toy_envs import Brightening

import yimpala

ffmpeg = pytest.importorskip("imageio_ffmpeg")
NO_SCREEN = {name: value for name, value in os.environ.items() if name != "DISPLAY"}


@pytest.mark.slow
def test_a_gif_shows_every_state_of_the_episode(train, tmp_path):
    result = train(Brightening, steps=1, actors=1)
    yimpala.evaluate(result, Brightening, episodes=1, video=tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        shades = [gif.seek(n) or gif.convert("L").getpixel((0, 0)) for n in range(gif.n_frames)]
    assert shades == pytest.approx([0, 50, 100, 150, 200], abs=3)
    with pytest.raises(yimpala.InputError, match=r"must end in \.gif or \.mp4"):
        yimpala.evaluate(result, Brightening, video=tmp_path / "a.avi")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "module"), [("LunarLander-v3", "Box2D"), ("InvertedPendulum-v5", "mujoco")]
)
def test_simulators_are_filmed_with_no_screen(train, tmp_path, env, module):
    pytest.importorskip(module)
    if module == "mujoco" and not ctypes.util.find_library("EGL"):
        pytest.skip("needs EGL")
    result, file = train(env, steps=1, actors=1, batch_size=128), tmp_path / "a.mp4"
    options = ["--episodes", 1, "--max-steps", 3, "--video", file, "--json"]
    done = cli("eval", result.path, *options, env=NO_SCREEN)
    assert json.loads(done.stdout)["episodes"] == 1, done.stderr
    _, *frames = ffmpeg.read_frames(str(file))
    assert len(frames) == 4
    assert np.frombuffer(frames[0], np.uint8).std() > 5


def test_an_environment_that_draws_nothing_under_a_dummy_screen_is_filmed(tmp_path, monkeypatch):
    class Shy(Brightening):  # as highway-env is
        def render(self):
            return super().render() * (os.environ["SDL_VIDEODRIVER"] != "dummy")

    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    yimpala.evaluate("random", Shy, episodes=1, video=tmp_path / "a.mp4")
    *_, last = ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert min(last) > 150
