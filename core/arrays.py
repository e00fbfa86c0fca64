"""Names for the array types that kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
# Flattened, a row each: uint8 where the environment gives bytes, and float32 otherwise.
Observations = NDArray[Any]
