"""The keywords of `train`, for editors. `python tests/keywords.py` writes this file."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict


class Options(TypedDict, total=False):
    """`yimpala train --help` describes each. Counts are floats, to allow 1e6."""

    algo: str
    model: str | type
    device: str
    precision: Literal["float32", "bfloat16"]
    hidden: Sequence[int] | int | str
    recurrent: float
    activation: Literal["tanh", "relu"]
    critic: Literal["shared", "separate"]
    log_std: float
    normalize_obs: bool
    normalize_rewards: bool
    adaptive: bool
    batch_size: float
    epochs: float
    minibatches: float
    gamma: float
    gae_lambda: float
    correction: Literal["vtrace", "none"]
    rho_clip: float
    trace_clip: float
    rho_floor: float
    entropy_cost: float
    entropy_floor: float
    value_cost: float
    lr: float
    lr_schedule: Literal["constant", "linear", "cosine"]
    lr_horizon: float | None
    lr_floor: float
    average_weights: bool
    momentum: float
    max_grad_norm: float
    replay_share: float
    replay_size: float
    replay_ratio: float
    sample_size: float
    warmup: float
    tau: float
    hindsight: bool
    queue_full: Literal["block", "drop-oldest"]
    max_staleness: float | None
    target_entropy: float
    n_step: float
    layer_norm: bool
    ppo_clip: float
    env_args: Mapping[str, Any]
    preprocess: Literal["none", "atari", "grey"]
    wrappers: Sequence[Any] | str | Callable[..., Any]
    frame_stack: float
    action_mask: bool
    info: Sequence[str] | str
    images: Literal["auto", "pixels", "grid", "either", "screen"]
    native: bool
    init: str | os.PathLike[str] | None
    policies: Sequence[str] | str
    central_critic: bool
    self_play: bool
    engine: Literal["embedded", "cluster", "ray"]
    address: str | None
    actor_cpus: float
    actor_memory: float | None
    node_seconds: float
    mode: Literal["async", "pipelined", "sync"]
    actors: float | None
    envs_per_actor: float | None
    overlap: bool | None
    unroll: float
    episode_cap: float | None
    queue_size: float | None
    learner_threads: float | None
    steps: float | None
    seconds: float | None
    target_return: float | None
    budget: float
    seed: float
    note: str
    eval_every: float | None
    eval_episodes: float
    eval_env_args: Mapping[str, Any]
    best_by: str | None
    tensorboard: bool
    csv: bool
    checkpoint_seconds: float
    keep_checkpoints: float
    hang_seconds: float
    max_restarts: float
    lag: float
    step_delay: float
    delay_kind: Literal["even", "random", "slow-actor"]
    slow_factor: float
