"""Gymnasium's vector environments, in each of their autoreset modes."""

import functools

import faulty_envs
import gymnasium
import numpy as np
import toy_envs
from feature_envs import Levels
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector
from helpers import collect, error_of

from yimpala.replay.columns import CUT


def episodes_in(trajectory):
    return {tuple(row[:2]) for row in trajectory.episodes}


def test_a_vector_without_shared_memory_gives_no_false_transition():
    def make():
        return AsyncVectorEnv([toy_envs.Counter, faulty_envs.Late4], shared_memory=False)

    # Whole episodes, after which the vector is restarted with a reset pending.
    for trajectory in collect(make, 3, algo="reinforce")[2]:
        assert episodes_in(trajectory) == {(6, 3), (1, 4)}


def test_a_list_of_infos_is_read_as_a_dict_of_rows_is():
    for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP):
        plain = functools.partial(SyncVectorEnv, [Levels] * 2, autoreset_mode=mode)
        tables = [
            collect(make, info=["cost:sum"], unroll=9)[2][0].episodes
            for make in (plain, lambda plain=plain: vector.DictInfoToList(plain()))
        ]
        assert {tuple(row[:4]) for table in tables for row in table} == {(0, 3, 6, 1)}


class Undeclared(gymnasium.vector.VectorEnv):
    def __init__(self, mode, final=True):
        self.inner, self.final = SyncVectorEnv([toy_envs.Counter] * 2, autoreset_mode=mode), final
        self.num_envs, self.reset, self.metadata = 2, self.inner.reset, {}
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space

    def step(self, actions):
        obs, *rest, info = self.inner.step(actions)
        return obs, *rest, info if self.final else {}


def test_an_undeclared_autoreset_mode_is_observed():
    for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP):
        [trajectory] = collect(functools.partial(Undeclared, mode), unroll=12)[2]
        assert episodes_in(trajectory) == {(6, 3)}
    silent = functools.partial(Undeclared, AutoresetMode.SAME_STEP, final=False)
    assert "Declare its metadata['autoreset_mode']" in error_of(collect, silent)


def test_a_final_observation_survives_a_reused_buffer_or_is_refused():
    def make(kind):
        return lambda: kind([toy_envs.Counter], autoreset_mode=AutoresetMode.SAME_STEP)

    steps = collect(make(SyncVectorEnv), unroll=6)[2][0].by_policy[0]
    assert (steps.final_obs.ravel().tolist(), np.sum(steps.ends == CUT)) == ([3, 3], 2)
    assert "write each observation over the last" in error_of(collect, make(AsyncVectorEnv))
