"""What the spaces call for: the network, and the files of defaults."""

from gymnasium import spaces
from msgspec.structs import replace

from ..policy.extras import need
from ..policy.images import Geometry, holds_bytes, is_image, pixel_scale
from ..policy.lookup import MLPS
from ..policy.network import Module, Network
from ..policy.spaces import Space, action_layout, observation_size
from .config import Config

_NATURE_SIDE = 36  # the least that its strides can take


def preset_kinds(observations: Space, actions: Space) -> list[str]:
    """The files of defaults that these spaces get."""
    images, box_actions = is_image(observations), action_layout(actions).stds > 0
    return ["_default", *["_continuous"] * box_actions, *["_images"] * images]


def chosen_model(config: Config, observations: Space) -> str:
    """What `auto` stands for."""
    if config.model != "auto":
        return config.model
    if not is_image(observations):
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
        "none" if config.algo == "reinforce" else config.critic,
        layout.stds,
        byte_inputs=holds_bytes(observations) and not compiled,
    )
    if not config.uses_torch:
        return network
    need("torch", "This --model, --device or --precision")
    from ..policy.torch_network import choose_device, measure

    choose_device(config.device, config.precision)
    if config.model in MLPS:
        return network
    shape = observations.shape if isinstance(observations, spaces.Box) else ()
    module = Module(config.model, tuple(map(int, shape)) or (inputs,), pixel_scale(observations))
    network = replace(network, hidden=(), activation="relu", module=module)
    return replace(network, module=measure(network))
