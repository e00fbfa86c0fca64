"""rl-tools' PPO or SAC on the C++ Pendulum in pendulum/, with OpenBLAS.

The package `rltools` compiles the whole loop into a module. A later launch imports that module
alone, because the package runs the compiler at each launch to look for BLAS.
"""

import hashlib
import importlib
import os
import sys
import time
from pathlib import Path

from trial import Trial

PENDULUM = Path(__file__).parent / "pendulum"
BUILT = Path(sys.prefix) / "built"
NEEDS = "rl-tools needs a compiler and OpenBLAS: apt-get install g++ python3-dev libopenblas-dev"

trial = Trial()
settings = dict(trial.settings)
# OpenBLAS reads these as it loads. Left to choose its kernels, it takes AVX-512 where it can.
os.environ["OPENBLAS_NUM_THREADS"] = str(settings.pop("threads"))
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
algo = settings.pop("algo")
settings["TOTAL_STEP_LIMIT" if algo == "PPO" else "STEP_LIMIT"] = trial.steps


def fingerprint():
    """A digest that changes with the settings, the sources and the processor's instructions."""
    with Path("/proc/cpuinfo").open() as lines:
        flags = next(line for line in lines if line.startswith(("flags", "Features")))
    sources = [file.read_text() for file in (Path(__file__), PENDULUM / "environment.h")]
    return hashlib.sha256(repr([settings, sources, flags]).encode()).hexdigest()[:16]


def build(interface, target):
    """Compile the loop, with no evaluation in it, and keep it if its products go to BLAS."""
    import shutil
    import subprocess
    import sysconfig
    import tempfile

    probe = ["g++", "-fsyntax-only", "-xc++", os.devnull, "-include", "cblas.h"]
    probe += ["-include", f"{sysconfig.get_path('include')}/Python.h"]
    if not shutil.which("g++") or subprocess.run(probe).returncode:
        sys.exit(NEEDS)
    tempfile.tempdir = str(trial.folder)  # where the package builds
    # The package adds -O3 -ffast-math -march=native.
    os.environ["RL_TOOLS_COMPILER"] = "g++ -DNDEBUG -fvisibility=hidden"
    import rltools

    env = {"path": str(PENDULUM), "observation_dim": 3, "action_dim": 1}
    options = {"interface_name": interface, "enable_evaluation": False, **settings}
    file = getattr(rltools, algo)(env, **options).__file__
    if b"cblas_sgemm" not in Path(file).read_bytes():
        sys.exit(f"The compiled loop does not call BLAS. {NEEDS}")
    BUILT.mkdir(exist_ok=True)
    shutil.move(file, target)


interface = fingerprint()
name = f"rltools_{algo.lower()}_{interface}"
if not (BUILT / f"{name}.so").exists():
    build(interface, BUILT / f"{name}.so")
sys.path.append(str(BUILT))
module = importlib.import_module(name)
if "libopenblas" not in Path("/proc/self/maps").read_text():
    sys.exit(f"The BLAS that was loaded is not OpenBLAS. {NEEDS}")
state = module.State(trial.seed)

began = time.time()
while not state.step():  # a whole update of PPO, or one step and one gradient step of SAC
    pass
trial.report(trial.steps, time.time() - began, solved=False)
trial.score(lambda obs: 2 * state.action(obs))
