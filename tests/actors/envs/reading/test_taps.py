import weakref

import gymnasium

import yimpala
from yimpala.core.garbage import gc_paused


def test_a_closed_environment_is_freed_without_the_collector():
    """The command line exits without collecting, and Atari would report what is left as leaks."""
    made = weakref.WeakSet()

    def make():
        env = gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5)
        made.add(env.unwrapped)
        return env

    with gc_paused():
        assert yimpala.evaluate("random", make, episodes=1)["task_return"] > 1
        assert not made
