"""SBX's SAC at its default sizes: steps a second after its warm-up. JSON in and out."""

import json
import sys
import time

from sbx import SAC

job = json.loads(sys.argv[1])
# Several gradient steps to a call are compiled as one loop, which is its fastest setting.
model = SAC("MlpPolicy", job["env"], train_freq=job["chunk"], gradient_steps=job["chunk"])
model.learn(256)
began = time.perf_counter()
model.learn(job["steps"], reset_num_timesteps=False)
print(json.dumps({"steps_per_second": job["steps"] / (time.perf_counter() - began)}))
