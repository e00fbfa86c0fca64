"""What the cluster engine's request for a spread becomes on its way to the scheduler."""

import mmap
import re
from pathlib import Path

import yr
from yr import fnruntime

from yimpala.trainer.engines.base import Needs
from yimpala.trainer.engines.cluster import ClusterEngine

# As proto/posix/affinity.proto has it, in the function system of release 0.10.0.
SCHEDULERS_SCOPES = {0: "POD", 1: "NODE"}


def sent_as(scope):
    """Its number, from the protobuf descriptor that is compiled into the SDK."""
    with Path(fnruntime.__file__).open("rb") as file:
        library = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = library.find(b"\x0dAffinityScope\x12")
    return re.search(scope.name.encode() + rb"\x10(.)", library[start : start + 40])[1][0]


def test_the_scheduler_is_asked_to_prefer_nodes_without_an_actor():
    options = ClusterEngine(30).options(Needs(4, 1, 500, spread=True))
    [affinity] = options.schedule_affinities
    assert SCHEDULERS_SCOPES[sent_as(affinity.affinity_scope)] == "NODE"
    # A requirement would leave room for only one actor on each node.
    assert affinity.affinity_type == yr.AffinityType.PREFERRED_ANTI
    assert not options.preferred_anti_other_labels
