"""Chooses the network for a task's spaces."""

from collections.abc import Mapping

from gymnasium import spaces
from msgspec.structs import replace

from ...core.errors import InputError
from ...core.imports import need
from ...learner.algorithm import algorithm_named, algorithm_of
from ...policy import model
from ...policy.layers.sequential import dense_layers
from ...policy.network import Blueprint, Network
from ...policy.parts.model_classes import MLPS
from ...policy.parts.module import Module
from ...policy.spaces import (
    Leaf,
    Space,
    action_layout,
    is_nested,
    leaves_of,
    observation_size,
)
from ...policy.spaces.images import (
    LARGE_SIDE,
    Geometry,
    holds_bytes,
    is_image,
    kind_of_image,
    pixel_scale,
)
from ...policy.spaces.masks import KEY
from ...policy.spaces.packing import Piece, pieces_of
from ..options.config import Config


def kind_of_images(config: Config, observations: Space) -> str:
    """The value of the option `images`, with `auto` resolved for these observations."""
    if config.images != "auto":
        return config.images
    if is_nested(observations):  # each piece has its own kind
        return "auto" if _pieces(config, observations) else "grid"
    kind = kind_of_image(observations)
    has_cnn = algorithm_named(config.algo).takes_modules
    uses_mlp = config.model in MLPS or (config.model == "auto" and not has_cnn)
    return "grid" if kind == "either" and uses_mlp else kind


def _pieces(config: Config, observations: Space) -> tuple[Piece, ...]:
    """The pieces of a Dict or Tuple observation, if a CNN or the user's model sees images in it."""
    # Given any `images`, the user's model gets one flat vector.
    flat = config.model in MLPS or (":" in config.model and config.images != "auto")
    if flat or not (is_nested(observations) and algorithm_named(config.algo).takes_modules):
        return ()

    def kind(part: Leaf) -> str:
        if not is_image(part.space) or KEY in part.path:
            return "grid"
        return kind_of_image(part.space) if config.images == "auto" else config.images

    kinds = list(map(kind, leaves_of(observations)))
    return pieces_of(observations, kinds) if set(kinds) != {"grid"} else ()


def reads_with_mlp(config: Config, observations: Space) -> bool:
    """Whether an MLP reads the parts of an observation that are no images."""
    return config.model in ("auto", *MLPS) and not _pieces(config, observations)


def with_model(
    config: Config, observations: Space, cpu_cnn: Mapping[str, str], images: str, compiled: bool
) -> Config:
    """A config with its model chosen, if that was `auto`.

    `cpu_cnn` is a preset's options for large images on a CPU, and `images` is the value that the
    user asked for.
    """
    chosen = config.model_copy(update={"model": _chosen_model(config, observations, compiled)})
    if not cpu_cnn or chosen.uses_torch:
        return chosen
    if (config.model, chosen.model) == ("auto", "nature-cnn"):
        chosen = chosen.model_copy(update={"model": cpu_cnn["model"]})
    if (chosen.model, images) == (cpu_cnn["model"], "auto") and config.normalize_obs:
        chosen = chosen.model_copy(update=cpu_cnn)
    return chosen


def _chosen_model(config: Config, observations: Space, compiled: bool) -> str:
    """The config's model or, for `auto`, the MLP or a CNN that suits the size of the images."""
    if config.model != "auto":
        return config.model
    shapes = [piece.shape for piece in _pieces(config, observations) if piece.is_image]
    if not shapes and (compiled or config.images == "grid" or not is_image(observations)):
        return "mlp"
    if not algorithm_named(config.algo).takes_modules:
        raise InputError(
            f"{config.algo} has no CNN for images. Use --algo ppo or, for Box actions, --model mlp."
        )
    large = any(Geometry.of(s).side >= LARGE_SIDE for s in shapes or [observations.shape or ()])
    return "nature-cnn" if large else "small-cnn"


def network_of(
    config: Config, observations: Space, actions: Space, compiled: bool, private: int = 0
) -> Network:
    """Describe the network for these spaces. `private` inputs are seen by the critic alone.

    It refuses what the algorithm cannot do, a model that does not work, and a missing device.
    """
    algorithm, inputs = algorithm_of(config), observation_size(observations)
    algorithm.check(actions)
    blueprint = Blueprint(
        inputs=inputs,
        layout=action_layout(actions),
        hidden=dense_layers(() if config.uses_module else config.hidden, config.activation),
        recurrent=config.recurrent,
        masked=config.action_mask,
        private=private,
    )
    if config.uses_torch:
        need("torch", "This --model, --device or --precision")
        from ...policy.parts.pytorch.backend import choose_device

        choose_device(config.device, config.precision)
    if config.uses_module:
        shape = observations.shape if isinstance(observations, spaces.Box) else ()
        scale = pixel_scale(observations) if config.images == "pixels" else None
        pooled = config.images == "either" and holds_bytes(observations)
        module = Module(config.model, tuple(map(int, shape)) or (inputs,), scale, pooled)
        module = replace(module, pieces=_pieces(config, observations))
        blueprint = blueprint._replace(module=module)
    network = algorithm.network(blueprint)
    if network.module:
        network = replace(network, parts=(model.measured(network.module), *network.parts[1:]))
    return replace(network, byte_inputs=holds_bytes(observations) and not compiled)


def describe_model(config: Config) -> str:
    """The model and its device, for the first line of a run. Empty for the plain MLP."""
    auto = "auto chose " if config.device == "auto" else ""
    if not config.uses_torch:
        if config.uses_module:
            return f"; {config.model}, compiled" + (", device auto chose cpu" if auto else "")
        return "; device auto chose cpu, as for any compiled MLP" if auto else ""
    from ...policy.parts.pytorch.backend import choose_device

    chosen = choose_device(config.device, config.precision)
    return f"; {config.model} in PyTorch, device {auto}{chosen}"
