"""The DQN of Stable-Baselines3 or of SBX: steps a second after its warm-up. JSON in and out."""

import importlib
import json
import sys
import time

job = json.loads(sys.argv[1])
library = {"sb3": "stable_baselines3", "sbx": "sbx"}[job["side"]]
importlib.import_module("torch").set_num_threads(1)  # which is faster at these sizes
# Many gradient steps to a call is the fastest setting of both.
model = importlib.import_module(library).DQN(
    "MlpPolicy",
    job["env"],
    batch_size=job["rows"],
    train_freq=256,
    gradient_steps=int(256 * job["ratio"]),
    policy_kwargs={"net_arch": [job["units"]] * 2},
)
model.learn(1024)
began = time.perf_counter()
model.learn(job["steps"], reset_num_timesteps=False)
print(json.dumps({"rate": job["steps"] / (time.perf_counter() - began)}))
