"""Each frame's brightness encodes its index, which reveals a wrong timestamp or a missing reference frame."""

import itertools
import math
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from kndar.core.errors import InputError
from kndar.video.frame import FULL_RANGE, Crop
from kndar.video.reader import open_video
from kndar.video.sampling import Schedule
from tests.support import get_test_data_path

WIDTH_PX = 96
HEIGHT_PX = 64
LIMITED_RANGE = 1
LEVELS_PER_FRAME = 2
WHOLE_VIDEO = (0, math.inf)

X265_PARAMS = "log-level=none:pools=none:frame-threads=1:qp=4:keyint="
OPEN_GOP_OPTIONS = {"qp": "4", "x264-params": "open-gop=1:keyint=22:scenecut=0:b-adapt=0"}
ENCODINGS = {
    "b-frames.mp4": ("libx264", {"qp": "4", "g": "25"}),
    "no-b-frames.mp4": ("libx264", {"qp": "4", "g": "30", "bf": "0"}),
    "all-key-frames.mkv": ("libx264", {"qp": "4", "g": "1"}),
    "open-groups.mp4": ("libx264", OPEN_GOP_OPTIONS),
    "intra-refresh.mp4": ("libx264", {"qp": "4", "x264-params": "intra-refresh=1:keyint=15:bframes=0"}),
    "hevc-open.mov": ("libx265", {"x265-params": X265_PARAMS + "22"}),
    "hevc-short.mp4": ("libx265", {"x265-params": X265_PARAMS + "2"}),
    "flash.flv": ("libx264", {"qp": "4", "g": "25"}),
    "raw.h264": ("libx264", {"qp": "4", "g": "25"}),
    "raw-open.h264": ("libx264", OPEN_GOP_OPTIONS),
    "raw-no-b-frames.h264": ("libx264", {"qp": "4", "g": "25", "bf": "0"}),
    "raw.hevc": ("libx265", {"x265-params": X265_PARAMS + "22"}),
    "stream.ts": ("libx264", {"qp": "4", "g": "25"}),
}


def create_uniform_frame(brightness, size_px=(WIDTH_PX, HEIGHT_PX)):
    width, height = size_px
    return av.VideoFrame.from_ndarray(np.full((height, width, 3), brightness, np.uint8))


def measure_brightness(frame):
    return frame.rgb(Crop(32, 32, 60), 8).mean()


def write_video(
    path,
    times_s,
    codec="libx264",
    options=None,
    size_px=(WIDTH_PX, HEIGHT_PX),
    pixel_format="yuv420p",
    image=None,
    rotation_deg=0,
    mirrored=False,
):
    """Write a frame at each of `times_s`: `image`, or by default one whose brightness encodes its index."""
    width, height = size_px
    ticks_hz = 30 if path.name.startswith("raw") else 3000
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, 30, options or {}, width=width, height=height, pix_fmt=pixel_format
        )
        stream.codec_context.time_base = Fraction(1, ticks_hz)
        stream.codec_context.color_range = (
            FULL_RANGE if pixel_format in ("gray", "yuvj420p") else LIMITED_RANGE
        )
        if rotation_deg or mirrored:
            stream.set_display_rotation(rotation_deg, hflip=mirrored)
        for index, t_s in enumerate(times_s):
            if image is None:
                frame = create_uniform_frame(LEVELS_PER_FRAME * index, size_px)
            else:
                frame = av.VideoFrame.from_ndarray(image)
            frame.pts = round(t_s * ticks_hz)
            frame.time_base = Fraction(1, ticks_hz)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def read_samples_at_6_hz(uri, boundaries_s=WHOLE_VIDEO, should_decode=None):
    """Return the samples' times and frame indices, reopening the video for each range of `boundaries_s`."""
    times_s = []
    frame_indices = []
    for start_s, end_s in itertools.pairwise(boundaries_s):
        with open_video(uri) as video:
            for frame, _ in video.read_frames([Schedule(start_s, end_s, 6, should_decode)]):
                times_s.append(frame.t_s)
                frame_indices.append(measure_brightness(frame) / LEVELS_PER_FRAME)
            assert video.damaged_packet_count == 0
    return np.array(times_s), np.array(frame_indices)


def write_10_fps_video(path, frame_count, first_brightness=0, start_s=0, codec="libx264", **options):
    """Write a video whose brightness rises by one level a frame."""
    default_options = {"g": "12"} if codec == "mpeg4" else {"g": "12", "qp": "4"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, default_options | options, width=WIDTH_PX, height=HEIGHT_PX)
        for index in range(frame_count):
            frame = create_uniform_frame(first_brightness + index)
            frame.pts = 10 * start_s + index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_metadata(path):
    with open_video(str(path)) as video:
        return video.metadata


def read_samples_at_1_hz(path, boundaries_s=WHOLE_VIDEO):
    """Return the samples' times and brightnesses, probing once and reopening the video for each range."""
    metadata = read_metadata(path)
    frames = []
    for start_s, end_s in itertools.pairwise(boundaries_s):
        with open_video(str(path), metadata) as video:
            frames += video.sample_frames(start_s, end_s, 1)
    return [frame.t_s for frame in frames], [measure_brightness(frame) for frame in frames]


@pytest.mark.parametrize("name", ENCODINGS)
def test_video_any_encoding_whole_or_in_ranges_gives_every_fifth_frame(tmp_path, name):
    codec, options = ENCODINGS[name]
    start_s = 10 if name.endswith(".ts") else 0
    uri = write_video(tmp_path / name, start_s + np.arange(118) / 30, codec, options)
    for boundaries_s in (WHOLE_VIDEO, (0, 0.5, 1, 2.2, 3, math.inf)):
        times_s, frame_indices = read_samples_at_6_hz(uri, boundaries_s)
        assert times_s == pytest.approx(np.arange(24) / 6, abs=1e-3)
        assert frame_indices == pytest.approx(np.arange(24) * 5, abs=1)


@pytest.fixture(scope="module", params=["b-frames.mp4", "no-b-frames.mp4"])
def large_video_uri(request, tmp_path_factory):
    codec, options = ENCODINGS[request.param]
    path = tmp_path_factory.mktemp("large") / request.param
    return write_video(path, np.arange(88) / 30, codec, options | {"preset": "superfast"}, (1280, 720))


@pytest.fixture(scope="module")
def large_video_samples(large_video_uri):
    return read_samples_at_6_hz(large_video_uri)


def test_video_large_frames_samples_keep_their_true_time(large_video_samples):
    times_s, frame_indices = large_video_samples
    assert frame_indices == pytest.approx(times_s * 30, abs=1)


def test_video_large_frames_samples_move_by_at_most_two_frames(large_video_samples):
    times_s, _ = large_video_samples
    assert 0 < np.abs(times_s * 30 - np.arange(18) * 5).max() < 2.01


def test_video_large_frames_ranges_equal_whole_video(large_video_uri, large_video_samples):
    np.testing.assert_array_equal(
        read_samples_at_6_hz(large_video_uri, (0, 1, 1.5, math.inf)), large_video_samples
    )


def test_video_variable_frame_rate_samples_by_time(tmp_path):
    frame_times_s = [*(np.arange(60) / 30), *(2 + np.arange(20) / 10)]
    uri = write_video(tmp_path / "two-rates.mp4", frame_times_s, options={"qp": "4"})
    times_s, frame_indices = read_samples_at_6_hz(uri)
    assert times_s == pytest.approx(np.arange(24) / 6, abs=0.051)
    assert times_s == pytest.approx(np.interp(frame_indices, range(80), frame_times_s), abs=0.1)


def test_video_should_decode_false_gives_only_the_key_frame(tmp_path):
    codec, options = ENCODINGS["no-b-frames.mp4"]
    uri = write_video(tmp_path / "a.mp4", np.arange(118) / 30, codec, options | {"sc_threshold": "0"})
    times_s, _ = read_samples_at_6_hz(
        uri, (0, 2, math.inf), should_decode=lambda earlier, later: earlier.t_s == 1
    )
    assert times_s * 6 == pytest.approx([0, *range(6, 13), *range(18, 24)])


@pytest.mark.parametrize("rotation_deg", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_video_with_display_matrix_gives_upright_frames(tmp_path, rotation_deg, mirrored):
    stored = np.zeros((HEIGHT_PX, WIDTH_PX, 3), np.uint8)
    stored[:16, :32] = 255
    expected = np.rot90(stored, rotation_deg // 90)
    if mirrored:
        expected = np.fliplr(expected)
    uri = write_video(tmp_path / "a.mp4", [0], image=stored, rotation_deg=rotation_deg, mirrored=mirrored)
    with open_video(uri) as video:
        [frame] = video.sample_frames(0, 1, 6)
    height, width, _ = expected.shape
    assert (frame.orientation.width, frame.orientation.height) == (width, height)
    assert np.abs(frame.rgb(Crop(48, 48, 96), 96)[:height, :width] - expected.astype(int)).mean() < 2


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le", "gray"])
def test_video_any_pixel_format_preserves_colours(tmp_path, pixel_format):
    colour = [1, 1, 1] if pixel_format == "gray" else [1, 0.6, 0.3]
    ramp = np.linspace(0, 255, 34)[None, :, None] * colour
    image = np.repeat(ramp, 34, axis=0).astype(np.uint8)
    uri = write_video(
        tmp_path / "ramp.mp4",
        [0],
        options={"qp": "1"},
        size_px=(34, 34),
        pixel_format=pixel_format,
        image=image,
    )
    with open_video(uri) as video:
        [frame] = video.sample_frames(0, 1, 6)
    assert np.abs(frame.rgb(Crop(17, 17, 34), 34, "repeat") - image.astype(int)).max() <= 5


@pytest.mark.parametrize("content", [b"", b"x", b"ffconcat version 1.0\nfile other.mp4\n"])
def test_open_video_not_a_video_raises_error_naming_the_file(tmp_path, content):
    write_video(tmp_path / "other.mp4", [0])
    (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.mp4"):
        read_metadata(tmp_path / "bad.mp4")


def test_video_packet_with_unsupported_header_skips_only_that_packet(tmp_path):
    # The header of MPEG-4's studio profile, for an object that is not video.
    unsupported_header = bytes.fromhex("000001b0e5000001b51fff")
    intact_uri = write_video(tmp_path / "intact.mkv", np.arange(90) / 30, "mpeg4", {"g": "5"})
    damaged_uri = str(tmp_path / "damaged.mkv")
    with av.open(intact_uri) as source, av.open(damaged_uri, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            if index == 80:
                packet.update(unsupported_header.ljust(packet.size, b"\xff"))
            packet.stream = stream
            target.mux(packet)
    with open_video(damaged_uri) as video:
        assert len(list(video.sample_frames(0, math.inf, 6))) >= 16
        assert video.damaged_packet_count > 0


@pytest.mark.parametrize("codec", ["mpeg4", "mjpeg", "libx264"])
def test_video_avi_whole_or_in_ranges_gives_every_fifth_frame(tmp_path, codec):
    uri = str(tmp_path / "trip.avi")
    options = {"g": "25", "bf": "0", "qmax": "3"}
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    with av.open(uri, "w") as container:
        stream = container.add_stream(
            codec, 30, options, width=WIDTH_PX, height=HEIGHT_PX, pix_fmt=pixel_format
        )
        for index in range(118):
            container.mux(stream.encode(create_uniform_frame(LEVELS_PER_FRAME * index)))
        container.mux(stream.encode())
    for boundaries_s in (WHOLE_VIDEO, (0, 1, 2.5, math.inf)):
        times_s, frame_indices = read_samples_at_6_hz(uri, boundaries_s)
        assert times_s == pytest.approx(np.arange(24) / 6, abs=1e-3)
        assert frame_indices == pytest.approx(np.arange(24) * 5, abs=1.5)


@pytest.mark.parametrize(
    ("suffix", "starts_s"),
    [("ts", (0, 0, 0)), ("ts", (900, 300, 308)), ("ts", (5, 20_000, 0)), ("h264", (0, 0, 0))],
)
def test_video_concatenated_streams_with_clock_resets_has_continuous_time(tmp_path, suffix, starts_s):
    parts = [
        write_10_fps_video(tmp_path / f"{index}.{suffix}", 80, first_brightness=80 * index, start_s=start_s)
        for index, start_s in enumerate(starts_s)
    ]
    path = tmp_path / f"all.{suffix}"
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    assert read_metadata(path).header_duration_s == pytest.approx(24, abs=0.11)
    for boundaries_s in (WHOLE_VIDEO, (0, 7, 13, 19, math.inf)):
        times_s, brightnesses = read_samples_at_1_hz(path, boundaries_s)
        assert times_s[:24] == pytest.approx(np.arange(24), abs=1.3)
        assert brightnesses[:24] == pytest.approx(np.arange(24) * 10, abs=1.3)


@pytest.mark.parametrize("suffix", ["mp4", "avi", "mkv", "flv"])
def test_open_video_concatenated_containers_raises_error(tmp_path, suffix):
    path = write_10_fps_video(tmp_path / f"a.{suffix}", 20)
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(InputError, match="several concatenated files"):
        read_metadata(path)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_video_avi_with_b_frames_is_in_display_order(tmp_path, codec):
    path = write_10_fps_video(tmp_path / "a.avi", 150, codec=codec, bf="2", qmax="2")
    times_s, brightnesses = read_samples_at_1_hz(path, (0, 4, 9, math.inf))
    assert times_s[:15] == pytest.approx(np.arange(15), abs=1.6)
    assert brightnesses[:15] == pytest.approx(np.arange(15) * 10, abs=1.6)


@pytest.fixture(params=["avi", "ts", "mkv"])
def truncated_path(request, tmp_path):
    """A video without its first four packets, so that eight undecodable ones precede a key frame."""
    intact_path = write_10_fps_video(tmp_path / f"intact.{request.param}", 60, bf="0", sc_threshold="0")
    path = tmp_path / f"truncated.{request.param}"
    with av.open(str(intact_path)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size][4:]
        start_pts = packets[0].pts
        for packet in packets:
            packet.stream = stream
            packet.pts -= start_pts
            packet.dts = packet.pts
            target.mux(packet)
    return path


def test_open_video_truncated_start_reports_undecodable_duration(truncated_path):
    metadata = read_metadata(truncated_path)
    assert metadata.undecodable_start_s == pytest.approx(0.8, abs=0.11)
    assert metadata.header_duration_s == pytest.approx(4.8, abs=0.11)


def test_video_truncated_start_samples_from_first_key_frame(truncated_path):
    _, brightnesses = read_samples_at_1_hz(truncated_path)
    assert brightnesses[:5] == pytest.approx([12, 22, 32, 42, 52], abs=1.3)


@pytest.fixture
def live_matroska_path(tmp_path):
    """A Matroska file whose header declares no size or duration."""
    path = tmp_path / "live.mkv"
    with av.open(str(path), "w", options={"live": "1"}) as container:
        stream = container.add_stream("libx264", 10, {"g": "10"}, width=WIDTH_PX, height=HEIGHT_PX)
        for _ in range(30):
            container.mux(stream.encode(av.VideoFrame(WIDTH_PX, HEIGHT_PX, "yuv420p")))
        container.mux(stream.encode())
    return path


def test_video_matroska_without_duration_is_sampled(live_matroska_path):
    times_s, _ = read_samples_at_1_hz(live_matroska_path)
    assert times_s[:3] == [0, 1, 2]


def test_video_matroska_with_clock_reset_raises_error(live_matroska_path):
    live_matroska_path.write_bytes(2 * live_matroska_path.read_bytes())
    with pytest.raises(InputError, match="timestamps jump back"):
        read_samples_at_1_hz(live_matroska_path)


def test_video_concatenated_dav_ranges_match_whole_video(tmp_path):
    path = tmp_path / "all.dav"
    path.write_bytes(3 * Path(get_test_data_path("field/camera.dav")).read_bytes())
    expected_times_s, expected_brightnesses = read_samples_at_1_hz(path)
    times_s, brightnesses = read_samples_at_1_hz(path, (0, 7, 13, math.inf))
    assert len(expected_times_s) == 17
    assert times_s == pytest.approx(expected_times_s, abs=0.04)
    assert brightnesses == pytest.approx(expected_brightnesses, abs=0.04)


@pytest.fixture(params=["mp4", "mkv", "avi"])
def latin_1_title_uri(request, tmp_path):
    path = tmp_path / f"titled.{request.param}"
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10, width=WIDTH_PX, height=HEIGHT_PX)
        container.metadata["title"] = stream.metadata["title"] = "Caf? 7"
        container.mux(stream.encode(av.VideoFrame(WIDTH_PX, HEIGHT_PX)) + stream.encode())
    assert b"Caf? 7" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Caf? 7", "Café 7".encode("latin-1")))
    return str(path)


def test_video_title_not_utf_8_is_sampled(latin_1_title_uri):
    times_s, _ = read_samples_at_6_hz(latin_1_title_uri)
    assert len(times_s) == 1


def test_header_title_not_utf_8_prints_no_warning(latin_1_title_uri):
    script = f"from kndar.video import header; print(header.read_recording_time({latin_1_title_uri!r}))"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("None\n", "")
