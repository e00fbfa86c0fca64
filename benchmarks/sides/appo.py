"""Sample Factory's APPO, on the NumPy vector CartPole of the Gymnasium that it pins."""

import gymnasium
import numpy as np
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner
from trial import Trial


class Carts(gymnasium.Env):
    """Each cart is an agent."""

    def __init__(self, _name, config, *_, **__):
        self.num_agents, self.is_multiagent = config.carts, True
        self.vector = CartPoleVectorEnv(config.carts)
        self.observation_space = self.vector.single_observation_space
        self.action_space = self.vector.single_action_space

    def reset(self, **arguments):
        return self.vector.reset(**arguments)[0], {}

    def step(self, actions):
        obs, rewards, terminated, truncated, _ = self.vector.step(np.asarray(actions).ravel())
        return obs.astype(np.float32), rewards, terminated, truncated, {}


class Referee(AlgoObserver):
    """Its clock starts after the first update, because the workers start at no one moment."""

    def __init__(self, trial, envs):
        self.trial, self.envs, self.returns, self.first = trial, envs, [], None

    def note(self, _runner, message, _policy):
        self.returns += message["episodic"]["reward"].tolist()

    def on_training_step(self, runner, _iteration):
        steps = runner.env_steps.get(0, 0)
        if self.first is None:
            self.first = steps
            self.trial.begin(self.envs)
        elif self.trial.over(steps - self.first, len(self.returns), sum(self.returns)):
            runner._stop_training()
        self.returns = []


def main():
    trial = Trial()
    settings = {"env": "carts", "seed": trial.seed, "train_dir": trial.folder, "device": "cpu"}
    settings |= {"batched_sampling": True, "num_envs_per_worker": 1, "worker_num_splits": 1}
    settings |= {"use_rnn": False, "nonlinearity": "tanh", "normalize_input": False}
    settings |= trial.settings
    envs = settings["carts"] * settings["num_workers"]
    settings["batch_size"] = envs * settings["rollout"] // settings["num_batches_per_epoch"]
    flags = [f"--{name}={value}" for name, value in settings.items()]
    flags += ["--encoder_mlp_layers", "64", "64"]
    parser, _ = parse_sf_args(flags)
    parser.add_argument("--carts", type=int)
    register_env("carts", Carts)
    _, runner = make_runner(parse_full_cfg(parser, flags))
    referee = Referee(trial, envs)
    runner.register_observer(referee)
    runner.register_episodic_stats_handler(referee.note)
    runner.init()
    runner.run()
    last = max(trial.folder.glob("*/checkpoint_p0/checkpoint_*.pth"))
    tensors = torch.load(last, weights_only=False)["model"]
    trial.save([v for k, v in tensors.items() if k.startswith(("encoder.", "action_param"))])


if __name__ == "__main__":  # its workers import this file
    main()
