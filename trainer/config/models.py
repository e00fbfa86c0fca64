"""Chooses the network and the default presets for a task's spaces."""

from importlib.util import find_spec

import numpy as np
from gymnasium import spaces
from msgspec.structs import replace

from ...core.errors import InputError
from ...core.imports import need
from ...learner.algorithms import algorithm_named
from ...policy.model_classes import MLPS
from ...policy.network import Module, Network
from ...policy.spaces import Space, action_layout, measured, observation_size
from ...policy.spaces.images import (
    LARGE_SIDE,
    Geometry,
    holds_bytes,
    is_image,
    kind_of_image,
    pixel_scale,
)
from .options import Config


def preset_kinds(config: Config, observations: Space, actions: Space, cheap: bool) -> list[str]:
    """The files of defaults that a task gets, by its spaces and by whether its steps are cheap."""
    pixels = is_image(observations) and config.images != "grid"
    kinds = {
        "_default": True,
        "_gymnasium": not (cheap or pixels),
        "_one_hot": not measured(observations).any(),
        "_masked": config.action_mask,
        "_continuous": action_layout(actions).stds > 0,
        "_images": pixels and not algorithm_named(config.algo).off_policy,
    }
    return [kind for kind, applies in kinds.items() if applies]


def kind_of_images(config: Config, observations: Space) -> str:
    """What `auto` stands for."""
    if config.images != "auto":
        return config.images
    kind = kind_of_image(observations)
    has_cnn = not algorithm_named(config.algo).off_policy and find_spec("torch")
    uses_mlp = config.model in MLPS or (config.model == "auto" and not has_cnn)
    return "grid" if kind == "either" and uses_mlp else kind


def chosen_model(config: Config, observations: Space, compiled: bool = False) -> str:
    """What `auto` stands for."""
    if config.model != "auto":
        return config.model
    if compiled or config.images == "grid" or not is_image(observations):
        return "mlp"
    if algorithm_named(config.algo).off_policy:
        raise InputError(
            f"{config.algo} has no CNN for images. Use --algo ppo or, for Box actions, --model mlp."
        )
    need("torch", "Learning from images, unless you give --model mlp,")
    large = Geometry.of(observations.shape or ()).side >= LARGE_SIDE
    return "nature-cnn" if large else "small-cnn"


def check_off_policy(config: Config, actions: Space) -> None:
    """Refuse what twin critics and a buffer of single transitions cannot do."""
    algo, layout = config.algo, action_layout(actions)
    if not algorithm_named(algo).off_policy:
        return
    if not layout.stds:
        raise InputError(f"{algo} is for Box actions, but these are {actions}. Use --algo ppo.")
    if not np.allclose(layout.high - layout.low, 2 * layout.reach):
        raise InputError(
            f"{algo} needs bounds on both sides of each action, but these are {actions}. "
            "Give the action space bounds, or use --algo ppo."
        )
    refused = {
        "--recurrent": config.recurrent,
        "--entropy-cost 0, since that is its first temperature": not config.entropy_cost,
        "--queue-full drop-oldest, which would not hold its ratio": config.queue_full != "block",
        "--replay-share (set its --replay-ratio)": config.replay_share,
        "a --model, --device or --precision that needs PyTorch": config.uses_torch,
    }
    if given := [name for name, value in refused.items() if value]:
        raise InputError(f"{algo} does not work with {given[0]}.")


def network_of(config: Config, observations: Space, actions: Space, compiled: bool) -> Network:
    """Refuses a model that does not work, and a device that is not there."""
    layout, inputs = action_layout(actions), observation_size(observations)
    check_off_policy(config, actions)
    network = Network(
        inputs,
        config.hidden,
        layout.heads,
        config.activation,
        config.critic if algorithm_named(config.algo).critic else "none",
        layout.stds,
        byte_inputs=holds_bytes(observations) and not compiled,
        masked=config.action_mask,
        recurrent=config.recurrent,
    )
    if algorithm_named(config.algo).off_policy:
        return replace(network, critic="twin", stds=0)
    if not config.uses_torch:
        return network
    need("torch", "This --model, --device or --precision")
    from ...policy.backends.pytorch import choose_device, measure

    choose_device(config.device, config.precision)
    if config.model in MLPS:
        return network
    shape = observations.shape if isinstance(observations, spaces.Box) else ()
    scale = pixel_scale(observations) if config.images == "pixels" else None
    pooled = config.images == "either" and holds_bytes(observations)
    module = Module(config.model, tuple(map(int, shape)) or (inputs,), scale, pooled=pooled)
    network = replace(network, hidden=(), activation="relu", module=module)
    return replace(network, module=measure(network.encoder if network.recurrent else network))
