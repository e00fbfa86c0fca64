"""A Ray head and two workers, each in a network namespace of its own. Linux, as root.

Nothing leaves the namespaces, and all of it is taken down when the block ends.
"""

import contextlib
import fcntl
import heapq
import os
import secrets
import select
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HEAD, WORKERS = "head", ("worker1", "worker2")
IPS = {HEAD: "10.77.0.1", "worker1": "10.77.0.2", "worker2": "10.77.0.3"}
ADDRESS = f"{IPS[HEAD]}:6379"
_TUNSETIFF, _TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def ip(words: str) -> str:
    """Run iproute2's command."""
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


class Hosts:
    """Three hosts on one bridge. With a `round_trip` in seconds, the workers' links are delayed."""

    def __init__(self, stack: contextlib.ExitStack, round_trip: float) -> None:
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts")))
        # Without this file, Ray asks cloud metadata addresses even with reporting off.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self._variables = os.environ | {
            "HOME": str(self.folder),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": str(self.folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }
        for host in IPS:
            ip(f"netns add {self._space(host)}")
            stack.callback(ip, f"netns delete {self._space(host)}")
            stack.callback(self.kill, host)
            ip(f"-n {self._space(host)} link set lo up")
        head = self._space(HEAD)
        ip(f"-n {head} link add name eth0 type bridge")
        for host in WORKERS:
            if round_trip:
                self._delayed_link(host, round_trip / 2)
            else:
                peer = f"peer name eth0 netns {self._space(host)}"
                ip(f"-n {head} link add name {host} type veth {peer}")
            ip(f"-n {head} link set {host} master eth0 up")
        for host, address in IPS.items():
            ip(f"-n {self._space(host)} address add {address}/24 dev eth0")
            ip(f"-n {self._space(host)} link set eth0 up")
            # Ray finds its own address by the default route. This one leads nowhere.
            ip(f"-n {self._space(host)} route add default dev eth0")

    def popen(self, host: str, *command: Any, **options: Any) -> subprocess.Popen[str]:
        """Start a command on a host, under that host's name."""
        named = ["unshare", "--uts", "sh", "-c", f'hostname {host} && exec "$@"', "-"]
        words = ["ip", "netns", "exec", self._space(host), *named, *map(str, command)]
        return subprocess.Popen(words, env=self._variables, text=True, **options)

    def start_ray(self, host: str, cpus: int) -> None:
        """Make a host a node."""
        role = ["--head", "--include-dashboard=false"] if host == HEAD else ["--address", ADDRESS]
        sizes = [f"--num-cpus={cpus}", f"--object-store-memory={2**28}"]
        command = [Path(sys.executable).with_name("ray"), "start", "--disable-usage-stats"]
        log = self.folder / f"{host}.log"
        with log.open("w") as file:
            arguments = (*command, *role, *sizes, "--node-ip-address", IPS[host])
            if self.popen(host, *arguments, stdout=file, stderr=file).wait():
                raise RuntimeError(log.read_text())

    def pids(self, host: str) -> list[int]:
        """The processes on a host."""
        return [int(pid) for pid in ip(f"netns pids {self._space(host)}").split()]

    def kill(self, host: str) -> None:
        """Kill every process on a host."""
        while pids := self.pids(host):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)

    def link(self, host: str, state: str) -> None:
        """Set a worker's link `up` or `down`."""
        ip(f"-n {self._space(HEAD)} link set {host} {state}")

    def _space(self, host: str) -> str:
        return f"yimpala{os.getpid()}-{host}"

    def _delayed_link(self, host: str, delay: float) -> None:
        """Two tap devices and a thread between them: not every kernel has netem."""
        ends = []
        for space, name in ((HEAD, host), (host, "eth0")):
            ends.append(end := os.open("/dev/net/tun", os.O_RDWR))
            self._stack.callback(os.close, end)
            draft = f"yim{os.getpid()}"
            fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH", draft.encode(), _TAP_WITHOUT_HEADER))
            ip(f"link set {draft} netns {self._space(space)} name {name} mtu 9000")
        done = threading.Event()
        relay = threading.Thread(target=_relay, args=(ends, delay, done))
        relay.start()
        self._stack.callback(relay.join)
        self._stack.callback(done.set)


def _relay(ends: list[int], delay: float, done: threading.Event) -> None:
    frames: list[tuple[float, int, bytes]] = []
    while not done.is_set():
        pause = max(frames[0][0] - time.monotonic(), 0) if frames else 0.1
        for end in select.select(ends, [], [], pause)[0]:
            heapq.heappush(frames, (time.monotonic() + delay, sum(ends) - end, os.read(end, 2**16)))
        while frames and frames[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # that end is down
                os.write(*heapq.heappop(frames)[1:])


@contextlib.contextmanager
def ray_cluster(cpus: int, round_trip: float = 0, workers: int = 2) -> Iterator[Hosts]:
    """A head that runs no actor, and workers that offer `cpus` each."""
    with contextlib.ExitStack() as stack:
        hosts = Hosts(stack, round_trip)
        hosts.start_ray(HEAD, 0)
        for host in WORKERS[:workers]:
            hosts.start_ray(host, cpus)
        yield hosts
