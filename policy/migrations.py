"""The format of a policy file. A checkpoint holds a policy, so its migrations call these."""

import numpy as np

from ..core.codec import packed, unpacked
from ..core.formats import Fields, Format


def policy_2(policy: Fields) -> Fields:
    """Format 1 had neither masks nor a GRU."""
    return policy | {"network": policy["network"] | {"masked": False, "recurrent": 0}}


def policy_3(policy: Fields) -> Fields:
    """Format 2 described its network by flags, and kept its scaling in float32."""
    widen_scaling(policy["weights"])
    return policy | {"network": _in_parts(policy["network"])}


def _in_parts(old: Fields) -> Fields:
    """Convert a network of format 2 into the parts of format 3."""
    inputs, hidden, heads, units = (old[x] for x in ("inputs", "hidden", "heads", "recurrent"))

    def dense(inputs: int, hidden: list[int], towers: list[int]) -> Fields:
        shape = {"inputs": inputs, "hidden": hidden, "towers": towers}
        return {"part": "dense", "activation": old["activation"], **shape}

    def reader(hidden: list[int], towers: list[int]) -> Fields:
        module: Fields | None = old["module"]
        if module:
            return module | {"part": "module", "towers": towers, "computed": module["units"]}
        return dense(inputs, hidden, towers)

    new = {"byte_inputs": old["byte_inputs"]}
    if old["critic"] == "twin":
        new |= {"critics": [dense(inputs + heads, hidden, [1])] * 2, "scalars": 1}
        head = {"head": "squashed", "parts": heads, "spreads": True}
        return new | {"parts": [reader(hidden, [2 * heads])], "head": head}
    towers = {"none": [heads], "shared": [heads + 1], "separate": [heads, 1]}[old["critic"]]
    head = {"head": "stochastic", "outputs": heads, "stds": old["stds"], "masked": old["masked"]}
    if not units:
        return new | {"parts": [reader(hidden, towers)], "head": head}
    parts = reader([], [3 * units]), {"part": "gru", "outputs": units}, dense(units, hidden, towers)
    return new | {"parts": parts, "head": head}


def widen_scaling(weights: Fields) -> None:
    """Turn the scaling of format 2 into float64, in place."""
    weights["scaling"] = packed(unpacked(weights["scaling"]).astype(np.float64))


def policy_4(policy: Fields) -> Fields:
    """Format 3 had neither layers nor named values."""
    each = as_tuple(policy)["policies"]
    return {"policies": [own | {"network": in_layers(own["network"])} for own in each]}


def as_tuple(record: Fields) -> Fields:
    """Format 3 kept the records of a game's further policies inside the first one, as `others`."""
    return {"policies": [record, *record.pop("others", ())]}


def in_layers(network: Fields) -> Fields:
    """Convert a network of format 3, whose dense parts had widths and one activation, to layers."""

    def converted(part: Fields) -> Fields:
        if part["part"] != "dense":
            return part
        activation, layers = {"layer": "activation", "function": part["activation"]}, list[Fields]()
        for width in part["hidden"]:
            layers += {"layer": "linear", "outputs": width}, activation
        return part | {"part": "mlp", "hidden": {"layer": "sequential", "layers": layers}}

    head, outputs = network["head"], sum(network["parts"][-1]["towers"])
    has_value = head["head"] != "squashed" and outputs > head["outputs"]
    chains = {name: list(map(converted, network.get(name, ()))) for name in ("parts", "critics")}
    return network | chains | {"values": ["value"] if has_value else []}


POLICY_FORMAT = Format(policy_2, policy_3, policy_4)
