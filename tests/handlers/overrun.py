"""Plants an overrun on NVIDIA, for tests/sanitize_gpu to catch.

No call that XLA makes can cause one. So this stands between XLA and a handler, and tells the
handler that each of XLA's buffers is one element longer than it is.
"""

import ctypes

import jax
import numpy as np

from handlers import direct
from jax_miops._core import native


def overrun(module, platform, excess=1):
    handler = direct.handler_of(module, "miops_soft_margin")

    @direct.Handler
    def lying_handler(frame):
        for side in (frame[0].operands, frame[0].results):
            buffers = ctypes.cast(side.buffers, ctypes.POINTER(ctypes.POINTER(direct.FfiBuffer)))
            for i in range(side.count):
                ctypes.c_int64.from_address(buffers[i][0].sizes).value += excess
        return handler(frame)

    jax.ffi.register_ffi_target("overrun", jax.ffi.pycapsule(lying_handler), platform=platform)
    x = np.ones(64, np.float32)
    attributes = {"reduction": np.int64(0), "batch_rank": np.int64(0), "y_axes": np.int64([0])}
    call = jax.ffi.ffi_call("overrun", jax.ShapeDtypeStruct(x.shape, x.dtype))
    return jax.device_get(call(x, x, **attributes))


if __name__ == "__main__":
    overrun(native.modules["cuda"], "CUDA")
