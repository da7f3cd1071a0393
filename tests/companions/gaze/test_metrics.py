import numpy as np
import pytest

from kndar.companions.gaze.annotations import GazeAnnotation
from kndar.companions.gaze.estimator import GazeEstimate
from kndar.companions.gaze.examples import GazeExample
from kndar.companions.gaze.metrics import EvaluatedExample, compute_gaze_metrics


@pytest.fixture
def metrics():
    """The metrics of one estimate whose heatmap peaks in the gazed box, and whose second box matches it."""
    large_box = [0, 0, 1, 0.4]
    gazed_box = [0.7, 0.7, 0.8, 0.8]
    small_box = [0.1, 0.7, 0.2, 0.8]
    annotation = GazeAnnotation(
        filename="a",
        uri="a",
        person=None,
        head_box=np.array(large_box),
        eye_point=np.array([0.5, 0.5]),
        gaze_point=np.array([0.75, 0.75]),
        object_boxes=np.array([large_box, gazed_box, small_box]),
        gazed_box_index=1,
    )
    # The large box has the highest sum, and the gazed box the highest mean.
    heatmap = np.zeros((10, 10), np.float32)
    heatmap[:4] = 0.2
    heatmap[7, 7] = 1
    estimate = GazeEstimate(
        heatmap,
        gaze_point=np.array([0.75, 0.5]),
        boxes=np.array([[0.7, 0.7, 0.95, 0.8], [0.7, 0.7, 0.81, 0.8]]),
    )
    example = GazeExample(annotation, image_jpeg=b"", joints_xy=None, depth_png=None, body_orientation=None)
    return compute_gaze_metrics([EvaluatedExample(example, estimate, mean_offset=np.array([-0.25, -0.25]))])


def test_compute_gaze_metrics_of_one_estimate_equal_analytic_values(metrics):
    del metrics["baselines"]
    assert metrics == pytest.approx(
        {
            "auc": 1,
            "distance": 0.25,
            "angle_deg": 45,
            "energy_accuracy": 1,
            "box_accuracy": 0,
            "top_k_box_accuracy": 1,
        }
    )


def test_compute_gaze_metrics_with_opposite_mean_offset_gives_baseline_180_degrees(metrics):
    assert metrics["baselines"]["mean_offset"] == pytest.approx({"distance": 0.5**0.5, "angle_deg": 180})
