"""NVIDIA's hardware video decoder, through FFmpeg."""

from functools import cache

import av
from av.codec.hwaccel import HWAccel


@cache
def get_nvdec_accelerator() -> HWAccel | None:
    """Return options that decode into device memory, or None if FFmpeg cannot use the CUDA context.

    Torch's CUDA context must be current in the calling thread. FFmpeg decodes on the CPU if NVDEC
    or the driver does not support a stream; only `Frame.is_hardware_decoded` shows which happened.
    """
    # FFmpeg refuses the primary context once torch has opened it, unless it is given as the current one.
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    accelerator = HWAccel("cuda", allow_software_fallback=True, options=options, is_hw_owned=True)
    try:
        av.CodecContext.create("h264", "r", hwaccel=accelerator)
    except av.FFmpegError, RuntimeError:
        return None
    return accelerator
