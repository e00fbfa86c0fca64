"""Stable-Baselines3's PPO, on its usual vector of stock environments or on Gymnasium's own."""

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from trial import Trial

ENDLESS = 10**10


class NumpyVector(VecEnv):
    """It makes an `info` only at a time limit, to spare a dictionary for each step."""

    def __init__(self, name, count):
        self.vector = gymnasium.make_vec(name, count, "vector_entry_point")
        spaces = self.vector.single_observation_space, self.vector.single_action_space
        super().__init__(count, *spaces)

    def reset(self):
        return self.vector.reset(seed=trial.seed)[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        obs, rewards, terminated, truncated, _ = self.vector.step(self.actions)
        infos = [{}] * self.num_envs
        for i in np.flatnonzero(truncated & ~terminated):
            infos[i] = {"TimeLimit.truncated": True, "terminal_observation": obs[i]}
        return obs, rewards, terminated | truncated, infos

    def get_attr(self, *_):
        return [None] * self.vector.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class Trunk(BaseFeaturesExtractor):
    """Hidden layers that the policy and the value share, as on the other sides."""

    def __init__(self, space):
        super().__init__(space, 64)
        self.layers = torch.nn.Sequential(*create_mlp(space.shape[0], 0, [64, 64], torch.nn.Tanh))

    def forward(self, obs):
        return self.layers(obs)


class Referee(BaseCallback):
    """Books each rollout once it has been trained on."""

    def __init__(self, envs):
        super().__init__()
        self.running, self.returns, self.over = np.zeros(envs), [], False

    def _on_training_start(self):
        trial.begin(len(self.running))

    def _on_rollout_start(self):
        self.over = trial.over(self.num_timesteps, len(self.returns), sum(self.returns))
        self.returns = []

    def _on_step(self):
        self.running += vector.get_original_reward() if normalize else self.locals["rewards"]
        self.returns += self.running[self.locals["dones"]].tolist()
        self.running[self.locals["dones"]] = 0
        return not self.over


trial = Trial()
options = dict(trial.settings)
envs, horizon = options.pop("n_envs"), options.pop("horizon", None)
torch.set_num_threads(options.pop("threads"))
normalize = options.pop("normalize", False)
if options.pop("shared", False):
    options["policy_kwargs"] = {"features_extractor_class": Trunk, "net_arch": []}
if horizon:  # RL Zoo's "lin_" settings fall to 0 over its budget
    for name in options.keys() & {"learning_rate", "clip_range"}:
        options[name] = lambda left, x=options[name]: x * max(1 - (1 - left) * ENDLESS / horizon, 0)
if trial.kind == "vector":
    vector = NumpyVector(trial.env, envs)
else:  # its default of rgb_array has LunarLander simulate exhaust, which is several times slower
    vector = make_vec_env(trial.env, envs, env_kwargs={"render_mode": None})
if normalize:  # unclipped, so that the statistics fold into the first layer
    vector = VecNormalize(vector, clip_obs=np.inf, gamma=options["gamma"])
model = PPO("MlpPolicy", vector, seed=trial.seed, **options)
model.learn(ENDLESS, Referee(envs))
policy = model.policy
layers = (policy.features_extractor, policy.mlp_extractor.policy_net, policy.action_net)
matrix, bias, *rest = (tensor.detach().numpy() for layer in layers for tensor in layer.parameters())
if normalize:
    matrix = matrix / np.sqrt(vector.obs_rms.var + vector.epsilon)
    bias = bias - matrix @ vector.obs_rms.mean
trial.save([matrix, bias, *rest])
