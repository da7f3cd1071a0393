import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from kndar.config import DEFAULT_SETTINGS
from kndar.core.devices import CPU, TORCH_CPU
from kndar.core.errors import InputError
from kndar.pipeline.extraction.shard import select_decoder_options
from kndar.pose.batching import InferenceOutput, InferenceRequest, run_batched
from kndar.pose.cpu_runtime import CpuRuntime
from kndar.pose.driver_localization import locate_occupants
from kndar.pose.joints import JOINT_INDEX
from kndar.pose.networks import BODY_OUTPUT_CHANNELS, compute_face_crop, measure_body
from kndar.pose.runtimes import get_runtime
from kndar.pose.weights import BODY, DETECTOR, FACE, NETWORKS, read_weights
from kndar.video.frame import Crop
from kndar.video.reader import open_video
from tests.support import get_test_data_path


def create_requests(network, device):
    with open_video(
        get_test_data_path("awkward/base.mp4"), options=select_decoder_options(DEFAULT_SETTINGS, device)
    ) as video:
        [layout] = run_batched([locate_occupants(video)], CpuRuntime(None))
        frames = list(video.sample_frames(0, 2, 2))
    [body] = run_batched([measure_body(frames[0], layout.driver.crop)], CpuRuntime(None))
    crop = {DETECTOR: Crop(320, 240, 640), BODY: layout.driver.crop, FACE: compute_face_crop(body)}[network]
    return [InferenceRequest(network, frame, crop) for frame in frames]


def run_unpruned_network(request):
    """Return the coordinates and scores that LiteRT computes with the published graph."""
    network = request.network
    interpreter = Interpreter(model_content=read_weights(network, None))
    interpreter.allocate_tensors()
    pixels = request.frame.rgb(request.crop, network.size_px, network.border)
    image = np.interp(pixels, (0, 255), (network.min_input, 1))
    [input_tensor] = interpreter.get_input_details()
    interpreter.set_tensor(input_tensor["index"], image[None].astype(np.float32))
    interpreter.invoke()
    coordinates, scores, *_ = (
        interpreter.get_tensor(output["index"]).ravel() for output in interpreter.get_output_details()
    )
    return InferenceOutput(coordinates, scores)


def select_used_coordinates(network, coordinates, scores):
    """Return the detector's confident anchors, the x and y of joints above the knees, or all face points."""
    if network == DETECTOR:
        return coordinates.reshape(len(scores), -1)[scores > 0]
    if network == BODY:
        return coordinates.reshape(-1, BODY_OUTPUT_CHANNELS)[: JOINT_INDEX["left_knee"], :2]
    return coordinates


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.file_name)
@pytest.mark.parametrize("device", [CPU, TORCH_CPU])
def test_runtime_any_network_matches_litert_within_half_a_pixel(network, device):
    requests = create_requests(network, device)
    for request, actual in zip(requests, get_runtime(None, device).run_inference(requests), strict=True):
        expected = run_unpruned_network(request)
        assert expected.scores.max() > 0.5
        errors_px = np.abs(actual.coordinates - expected.coordinates)
        assert select_used_coordinates(network, errors_px, expected.scores).max() < 0.5
        assert actual.scores.max() == pytest.approx(expected.scores.max(), rel=0.05)


def test_read_weights_altered_file_raises_error(tmp_path):
    (tmp_path / FACE.file_name).write_bytes(read_weights(FACE, None)[:-1] + b"!")
    with pytest.raises(InputError, match="wrong SHA-256 hash"):
        read_weights(FACE, str(tmp_path))
