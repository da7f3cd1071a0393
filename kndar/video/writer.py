"""H.264 encoding of RGB images."""

import io
from collections.abc import Iterable

import av

from kndar.core.arrays import Pixels

KEY_FRAME_INTERVAL_S = 2


def encode_mp4(images: Iterable[Pixels], size_px: tuple[int, int], fps: int) -> bytes:
    """Return an MP4 file of the RGB `images`. `size_px` is their width and height."""
    width, height = size_px
    options = {"preset": "superfast", "crf": "23", "g": str(KEY_FRAME_INTERVAL_S * fps), "threads": "1"}
    content = io.BytesIO()
    with av.open(content, "w", format="mp4") as container:
        stream = container.add_stream("libx264", fps, options, width=width, height=height)
        for image in images:
            frame = av.VideoFrame.from_ndarray(image).reformat(format="yuv420p", threads=1)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return content.getvalue()
