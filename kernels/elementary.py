"""exp and log in float32, as plain arithmetic. A loop that calls libm cannot vectorise.

Each is within 5e-7 of the true value (relative for exp), and NaN stays NaN.
"""

import numpy as np

from .jit import kernel

f32, i32 = np.float32, np.int32
_LN2 = 0.6931471805599453


@kernel
def exp(x: np.float32) -> np.float32:
    """e to the x, as 2^k times a Taylor series of the rest. It levels off beyond ±87."""
    x = f32(87) if x > f32(87) else x
    x = f32(-87) if x < f32(-87) else x
    k = np.rint(x * f32(1 / _LN2))
    r = f32(np.float64(x) - np.float64(k) * _LN2)
    tail = ((r * f32(1 / 720) + f32(1 / 120)) * r + f32(1 / 24)) * r + f32(1 / 6)
    series = ((tail * r + f32(0.5)) * r + f32(1)) * r + f32(1)
    whole = i32(k) if k == k else i32(0)
    return f32(series * i32((whole + 127) << 23).view(f32))


@kernel
def log(x: np.float32) -> np.float32:
    """The logarithm of x = 2^k m > 0, with m near 1: k log 2 + 2 atanh((m - 1) / (m + 1))."""
    bits = f32(x).view(i32)
    k = i32((bits - 0x3F3504F3) >> 23)  # the bits of sqrt(1/2)
    m = i32(bits - (k << 23)).view(f32)
    s = (m - f32(1)) / (m + f32(1))
    z = s * s
    series = (((z * f32(2 / 9) + f32(2 / 7)) * z + f32(2 / 5)) * z + f32(2 / 3)) * z + f32(2)
    return f32(f32(k) * f32(_LN2) + s * series) if x == x else x
