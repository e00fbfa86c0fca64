"""What is installed on this machine, and whether an openYuanrong cluster can be joined from it."""

import contextlib
import os
import shutil
from importlib import metadata
from pathlib import Path

START_CLUSTER = (
    "Install openYuanrong's cluster wheels as docs/deployment.md says, and make this machine a "
    "node with `yr start --master` or `yr start --master_address http://HOST:PORT`."
)
# Where `yr start` leaves the addresses that `yr.init` reads.
_NODE_FILE = "/tmp/yr_sessions/yr_current_master_info"


def installed(*names: str) -> dict[str, str]:
    """The versions of those of these distributions that are installed."""
    versions = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def yr_problem() -> str | None:
    """Why `import yr` cannot be trusted, with the remedy."""
    found = installed("openyuanrong-sdk", "openyuanrong")
    if len(found) > 1:
        return (
            "openyuanrong-sdk and openyuanrong are both installed, and overwrite each other's "
            "`yr`. Run `pip uninstall openyuanrong-sdk openyuanrong`, then install one of them."
        )
    return None if found else "openYuanrong is not installed. Run `pip install .` again."


def cluster_problem(address: str | None) -> str | None:
    """Why `--engine cluster` cannot work from here, with the remedy."""
    if problem := yr_problem():
        return problem
    if not shutil.which("curl"):
        return "openYuanrong hangs without `curl`. Install it on every node: `apt install curl`."
    named = address or os.environ.get("YR_SERVER_ADDRESS") or os.environ.get("YR_MASTER_INFO")
    if not (named or Path(os.environ.get("YR_MASTER_INFO_PATH", _NODE_FILE)).exists()):
        # `yr.init` would quietly start a temporary cluster of one node.
        return (
            "This machine is not a node of an openYuanrong cluster, and no --address "
            f"is given. {START_CLUSTER}"
        )
    return None
