"""RLlib's IMPALA, on stock environments. Only peers.py may start it: Ray needs its namespace."""

import numpy as np
import ray
from ray.rllib.algorithms.impala import IMPALAConfig
from trial import Trial

trial = Trial()
settings = dict(trial.settings)
runners, envs = settings.pop("runners"), settings.pop("envs")
ray.init(include_dashboard=False, num_cpus=runners + 1)
algorithm = (
    IMPALAConfig()
    .environment(trial.env)
    .env_runners(num_env_runners=runners, num_envs_per_env_runner=envs)
    .learners(num_learners=0)
    .training(**settings)
    .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": True})
    .reporting(min_time_s_per_iteration=0.25)
    .debugging(seed=trial.seed)
    .build_algo()
)
trial.begin(runners * envs)
while True:
    # Sampled steps, of which it trains on no more.
    figures = algorithm.train().get("env_runners", {})
    names = ("num_env_steps_sampled_lifetime", "num_episodes", "episode_return_mean")
    steps, episodes, mean = np.nan_to_num([figures.get(name, 0) for name in names]).tolist()
    if trial.over(steps, episodes, episodes * mean):
        break
tensors = algorithm.learner_group._learner.module["default_policy"].state_dict()
trial.save([v for k, v in tensors.items() if k.startswith(("encoder.", "pi.net."))])
algorithm.stop()
