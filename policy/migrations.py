"""The format of a policy file. A checkpoint holds a policy, so its migrations call these."""

import numpy as np

from ..core.codec import packed, unpacked
from ..core.formats import Fields, Format


def policy_2(policy: Fields) -> Fields:
    """Format 1 had neither masks nor a GRU."""
    return policy | {"network": policy["network"] | {"masked": False, "recurrent": 0}}


def policy_3(policy: Fields) -> Fields:
    """From format 2."""
    widen_scaling(policy["weights"])
    return policy | {"network": _in_parts(policy["network"])}


def _in_parts(old: Fields) -> Fields:
    """Format 2 described a network by flags."""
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
    """Format 2 kept it in float32."""
    weights["scaling"] = packed(unpacked(weights["scaling"]).astype(np.float64))


POLICY_FORMAT = Format(policy_2, policy_3)
