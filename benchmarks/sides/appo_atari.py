"""Sample Factory's APPO on Atari, with Gymnasium's preprocessing and the Nature CNN."""

import ale_py  # noqa: F401
import gymnasium
import numpy as np
from appo import Referee
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner
from trial import Trial


def make(_name, config, *_, **__):
    game = gymnasium.make(config.game, frameskip=1, obs_type="grayscale")
    stacked = gymnasium.wrappers.FrameStack(gymnasium.wrappers.AtariPreprocessing(game), 4)
    return gymnasium.wrappers.TransformObservation(stacked, np.asarray)


def main():
    trial = Trial()
    settings = {"env": "atari", "game": trial.env, "seed": trial.seed, "train_dir": trial.folder}
    settings |= {"device": "cpu", "use_rnn": False, "nonlinearity": "relu", "obs_scale": 255.0}
    settings |= {"worker_num_splits": 1, "env_frameskip": 1} | trial.settings
    flags = [f"--{name}={value}" for name, value in settings.items()]
    flags += ["--encoder_conv_architecture=convnet_atari", "--encoder_conv_mlp_layers", "512"]
    parser, _ = parse_sf_args(flags)
    parser.add_argument("--game")
    register_env("atari", make)
    _, runner = make_runner(parse_full_cfg(parser, flags))
    runner.register_observer(Referee(trial, 1))
    runner.init()
    runner.run()


if __name__ == "__main__":  # its workers import this file
    main()
