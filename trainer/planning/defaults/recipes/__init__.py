"""The recipes: complete sets of defaults, of which a task's spaces and agents choose one.

No option changes which. Their files have the form that `tables.py` describes.
"""

import tomllib
from importlib import resources
from typing import Any

from .....policy.spaces import Space, is_nested, leaves_of
from .....policy.spaces.images import is_image, kind_of_image
from .....policy.spaces.masks import KEY


def recipe_for(observations: Space, images: str, is_game: bool) -> str:
    """The name of a task's recipe. `images` is what the user has said of its images, or auto."""
    kinds = (
        kind_of_image(leaf.space) if images == "auto" else images
        for leaf in leaves_of(observations)
        if is_image(leaf.space) and KEY not in leaf.path
    )
    if any(kind != "grid" for kind in kinds):
        return "images-and-more" if is_nested(observations) else "images"
    return "game" if is_game else "vector"


def recipe_table(name: str) -> dict[str, Any]:
    """The contents of a recipe's file."""
    return tomllib.loads((resources.files(__name__) / f"{name}.toml").read_text("utf-8"))
