"""Chooses the network and the default presets for a task's spaces."""

from gymnasium import spaces
from msgspec.structs import replace

from ...core.imports import need
from ...learner.algorithms import algorithm_named
from ...policy.images import Geometry, holds_bytes, is_image, pixel_scale
from ...policy.model_classes import MLPS
from ...policy.network import Module, Network
from ...policy.spaces import Space, action_layout, observation_size
from .options import Config

_NATURE_SIDE = 36  # the least that its strides can take


def preset_kinds(observations: Space, actions: Space) -> list[str]:
    """The files of defaults that these spaces get."""
    images, box_actions = is_image(observations), action_layout(actions).stds > 0
    return ["_default", *["_continuous"] * box_actions, *["_images"] * images]


def chosen_model(config: Config, observations: Space, compiled: bool = False) -> str:
    """What `auto` stands for."""
    if config.model != "auto":
        return config.model
    if compiled or not is_image(observations):
        return "mlp"
    need("torch", "Learning from images, unless you give --model mlp,")
    large = Geometry.of(observations.shape or ()).side >= _NATURE_SIDE
    return "nature-cnn" if large else "small-cnn"


def network_of(config: Config, observations: Space, actions: Space, compiled: bool) -> Network:
    """Refuses a model that does not work, and a device that is not there."""
    layout, inputs = action_layout(actions), observation_size(observations)
    network = Network(
        inputs,
        config.hidden,
        layout.heads,
        config.activation,
        config.critic if algorithm_named(config.algo).critic else "none",
        layout.stds,
        byte_inputs=holds_bytes(observations) and not compiled,
    )
    if not config.uses_torch:
        return network
    need("torch", "This --model, --device or --precision")
    from ...policy.backends.pytorch import choose_device, measure

    choose_device(config.device, config.precision)
    if config.model in MLPS:
        return network
    shape = observations.shape if isinstance(observations, spaces.Box) else ()
    module = Module(config.model, tuple(map(int, shape)) or (inputs,), pixel_scale(observations))
    network = replace(network, hidden=(), activation="relu", module=module)
    return replace(network, module=measure(network))
