"""What is installed on this machine, and whether an openYuanrong cluster can be joined from it."""

import contextlib
import os
import shutil
from pathlib import Path

import psutil

from ...core.errors import InputError
from ...core.files import read_json
from ...core.imports import installed

START_CLUSTER = (
    "Install openYuanrong's cluster wheels as docs/reference/clusters.md says, and make this "
    "machine a node with `yr start --master` or `yr start --master_address http://HOST:PORT`."
)
# `yr start` writes this on every node. `yr_current_master_info` is on the master only, and stays.
SESSION_FILE = Path("/tmp/yr_sessions/latest/session.json")
# Each of these tells `yr.init` where a cluster is.
_VARIABLES = ("YR_SERVER_ADDRESS", "YR_MASTER_INFO", "YR_MASTER_INFO_PATH")


def yr_problem() -> str | None:
    """Why `import yr` cannot be trusted, with the remedy. None if it can."""
    found = installed("openyuanrong-sdk", "openyuanrong")
    if len(found) > 1:
        return (
            "openyuanrong-sdk and openyuanrong are both installed, and overwrite each other's "
            "`yr`. Run `pip uninstall openyuanrong-sdk openyuanrong`, then install one of them."
        )
    return None if found else "openYuanrong is not installed. Run `pip install .` again."


def node_address() -> str | None:
    """The addresses of this node's proxy and data worker. None if a variable names a cluster."""
    if _named_by_variable():
        return None
    with contextlib.suppress(InputError, KeyError, TypeError):
        session = read_json(SESSION_FILE)
        node = session["cluster_info"]["for-join"]
        host, *ports = (
            node[key] for key in ("agent.ip", "function_proxy.grpc_port", "ds_worker.port")
        )
        # The file outlives a node that was killed.
        if psutil.pid_exists(session["components"]["function_proxy"]["pid"]):
            return ",".join(f"{host}:{port}" for port in ports)
    return None


def _named_by_variable() -> bool:
    server, info, path = map(os.environ.get, _VARIABLES)
    return bool(server or info or (path and Path(path).exists()))


def cluster_problem(address: str | None) -> str | None:
    """Why `--engine cluster` cannot work from here, with the remedy. None if it can."""
    if problem := yr_problem():
        return problem
    if not shutil.which("curl"):
        return "openYuanrong hangs without `curl`. Install it on every node: `apt install curl`."
    if not (address or _named_by_variable() or node_address()):
        # `yr.init` would quietly start a temporary cluster of one node.
        return (
            "This machine is not a running node of an openYuanrong cluster, and no --address "
            f"is given. {START_CLUSTER}"
        )
    return None
