"""The keywords of `train`, for editors and type checkers. A test holds them to the config."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict


class Options(TypedDict, total=False):
    """`yimpala train --help` describes each. Counts of steps are floats, to allow 1e6."""

    algo: Literal["impala", "reinforce", "ppo", "sac"]
    model: str | type
    device: str
    precision: Literal["float32", "bfloat16"]
    hidden: Sequence[int] | int | str
    recurrent: int
    activation: Literal["tanh", "relu"]
    critic: Literal["shared", "separate"]
    log_std: float
    normalize_obs: bool
    normalize_rewards: bool
    batch_size: int
    epochs: int
    minibatches: int
    gamma: float
    gae_lambda: float
    correction: Literal["vtrace", "none"]
    rho_clip: float
    trace_clip: float
    rho_floor: float
    ppo_clip: float
    entropy_cost: float
    value_cost: float
    lr: float
    lr_schedule: Literal["constant", "linear", "cosine"]
    lr_horizon: float | None
    lr_floor: float
    momentum: float
    max_grad_norm: float
    replay_share: float
    replay_size: float
    replay_ratio: float
    sample_size: int
    warmup: float
    tau: float
    max_staleness: int | None
    env_args: Mapping[str, Any]
    preprocess: Literal["none", "atari", "grey"]
    wrappers: Sequence[Any] | str | Callable[..., Any]
    frame_stack: int
    action_mask: bool
    info: Sequence[str] | str
    images: Literal["auto", "pixels", "grid", "either"]
    native: bool
    init: str | os.PathLike[str] | None
    engine: Literal["embedded", "cluster", "ray"]
    address: str | None
    actor_cpus: float
    actor_memory: int | None
    node_seconds: float
    mode: Literal["async", "pipelined", "sync"]
    actors: int | None
    envs_per_actor: int | None
    unroll: int
    episode_cap: int | None
    queue_size: int | None
    queue_full: Literal["block", "drop-oldest"]
    learner_threads: int | None
    steps: float | None
    seconds: float | None
    target_return: float | None
    budget: float
    seed: int
    eval_every: float | None
    eval_episodes: int
    best_by: str | None
    tensorboard: bool
    csv: bool
    checkpoint_seconds: float
    keep_checkpoints: int
    hang_seconds: float
    max_restarts: int
    lag: int
    step_delay: float
    delay_kind: Literal["even", "random", "slow-actor"]
    slow_factor: float
