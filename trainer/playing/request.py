"""What a user asks of a command that plays a policy."""

from typing import Annotated, Any

import pydantic
from pydantic import Field

from ...core.options import Count, Whole
from ..options.config import WrapperNames


class Playing(pydantic.BaseModel):
    """The arguments of a command that plays a policy."""

    episodes: Count
    seed: Whole = 0
    max_steps: Count | None = None
    best: bool = False
    sample: bool = False
    envs: Annotated[Count, Field(le=4096)] | None = None
    against: Any = None  # in a game: a run, "random", module:function or a function
    trust_opponent: bool = False
    baseline: Any = None  # named as `against` is, to play the same episodes
    trust_baseline: bool = False
    # Changes to the run's environment.
    env_args: Any = {}
    wrappers: WrapperNames = ()
    no_wrappers: bool = False
    training_env: bool = False  # in place of the held-out one
    trust: bool = False  # the run may name any code
