"""The frozen versions that self-play keeps as opponents."""

import msgspec

from ...kernels.randomness import generator
from ...policy.weights import Weights

MAX_FROZEN = 16
_MAX_BYTES = 30_000_000


class Pool(msgspec.Struct):
    """Frozen versions from all over the run. When the pool is full, every other version goes."""

    versions: list[Weights] = msgspec.field(default_factory=list)
    every: int = 4  # updates

    def add(self, present: Weights) -> None:
        """Let the present version join the pool, if it is due."""
        newest = self.versions[-1].version if self.versions else -1
        if present.version % self.every == 0 and present.version > newest:
            self.versions.append(present)
        if len(self.versions) > max(min(MAX_FROZEN, _MAX_BYTES // present.nbytes), 2):
            self.every *= 2
            self.versions = [kept for kept in self.versions if kept.version % self.every == 0]

    def opponent(self, version: int, seed: int) -> Weights:
        """Draw an opponent for a version."""
        return self.versions[generator(seed, 0, 3, version).integers(len(self.versions))]
