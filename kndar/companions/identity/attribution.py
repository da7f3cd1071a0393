"""Attribution of the identity embedding: gradient and LRP maps, and an occlusion test of each.

A cell is one sample of one channel of a unit. A relevance map has a value for each cell.
"""

import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from captum.attr import LRP
from captum.attr._utils.lrp_rules import EpsilonRule
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional

from kndar.companions.identity.gallery import Gallery, average_window_embeddings
from kndar.companions.identity.network import Embedder
from kndar.companions.identity.units import UnitLayout, Units
from kndar.core.arrays import Bools, Floats

BAND_COUNT = 5
LRP_EPSILON = 1e-3
MAX_UNITS_PER_PERSON = 100

FIGURE_WIDTH_INCHES = 8
FIGURE_MARGIN_INCHES = 1.2
CHANNEL_HEIGHT_INCHES = 0.22
# The figure stops growing at this channel count.
MAX_FULL_HEIGHT_CHANNEL_COUNT = 200


class OcclusionBand(NamedTuple):
    """The cells in one relevance quantile of one map. The band of rank 1 is the most relevant."""

    map_name: str
    rank: int
    mask: Bools


def compute_relevance_maps(embedder: Embedder, units_by_person: Sequence[Floats]) -> dict[str, Floats]:
    """Return the `sensitivity` and `lrp` maps of a unit's similarity to its person's centroid.

    Each is the mean absolute attribution over units and people, with shape (channel, sample).
    """
    person_maps: dict[str, list[Tensor]] = {"sensitivity": [], "lrp": []}
    for units in units_by_person:
        stride = math.ceil(len(units) / MAX_UNITS_PER_PERSON)
        inputs = embedder.standardize_units(units[::stride]).requires_grad_()
        embeddings = embedder(inputs)
        centroid = embeddings.detach().mean(dim=0)
        [gradient] = torch.autograd.grad((embeddings @ centroid).sum(), inputs)
        component_relevances = [
            weight * _compute_lrp(component, inputs) for component, weight in embedder.get_components()
        ]
        relevance = torch.stack(component_relevances).sum(dim=0)
        person_maps["sensitivity"].append(gradient.abs().mean(dim=0))
        person_maps["lrp"].append(relevance.abs().mean(dim=0))
    return {name: torch.stack(maps).mean(dim=0).cpu().numpy() for name, maps in person_maps.items()}


def _compute_lrp(component: nn.Module, inputs: Tensor) -> Tensor:
    """Return the epsilon-LRP of the similarity of `component`'s output to its centroid, as a linear layer."""
    with torch.no_grad():
        outputs = component(inputs)
    similarity_layer = nn.Linear(outputs.shape[1], out_features=1, bias=False)
    similarity_layer.weight.data = functional.normalize(outputs).mean(dim=0, keepdim=True)
    network = nn.Sequential(component, similarity_layer)
    for layer in network.modules():
        if isinstance(layer, nn.Conv1d | nn.Linear | nn.Flatten):
            layer.rule = EpsilonRule(LRP_EPSILON)
    return LRP(network).attribute(inputs).detach() / outputs.detach().norm(dim=1)[:, None, None]


def generate_occlusion_bands(
    relevance_maps: Mapping[str, Floats], layout: UnitLayout
) -> Iterator[OcclusionBand]:
    """Yield `BAND_COUNT` bands for each map, and for a random baseline. Cells are ranked per modality."""
    shape = next(iter(relevance_maps.values())).shape
    random_map = np.random.default_rng(0).random(shape)
    modality_boundaries = np.cumsum(layout.channel_counts[:-1], dtype=int)
    for name, relevance_map in {**relevance_maps, "random": random_map}.items():
        modality_maps = np.split(relevance_map, modality_boundaries)
        band_indices = np.concatenate([_assign_bands(modality_map) for modality_map in modality_maps])
        for band_index in range(BAND_COUNT):
            yield OcclusionBand(name, band_index + 1, band_indices == band_index)


def _assign_bands(relevance_map: Floats) -> np.ndarray:
    """Return the band index of each cell, which is 0 for the most relevant ones."""
    descending_ranks = (-relevance_map).ravel().argsort().argsort().reshape(relevance_map.shape)
    return descending_ranks * BAND_COUNT // relevance_map.size


def run_occlusion_test(
    embedder: Embedder,
    gallery: Gallery,
    units_by_driver: Mapping[str, Sequence[Units]],
    bands: Iterable[OcclusionBand],
) -> list[dict[str, Any]]:
    """Return a row of metrics without occlusion, then one for each of `bands`.

    An occluded cell takes its mean in the training set.
    """
    windowed_recordings = []
    window_drivers = []
    for driver, recording_units in units_by_driver.items():
        for units in recording_units:
            windows = units.group_into_windows()
            windowed_recordings.append((units.values, windows))
            window_drivers += [driver] * len(windows)

    def embed_windows(occlusion_mask: Bools) -> Floats:
        window_embeddings = []
        for values, windows in windowed_recordings:
            unit_embeddings = embedder.embed_units(np.where(occlusion_mask, np.nan, values))
            window_embeddings.append(average_window_embeddings(unit_embeddings, windows))
        return np.concatenate(window_embeddings)

    empty_band = OcclusionBand("none", 0, np.zeros(embedder.input_mean.shape, bool))
    baseline_embeddings = embed_windows(empty_band.mask)
    rows = []
    for band in [empty_band, *bands]:
        embeddings = embed_windows(band.mask)
        rates = gallery.compute_rates(window_drivers, gallery.match_embeddings(embeddings))
        mean_shift = np.linalg.norm(embeddings - baseline_embeddings, axis=1).mean()
        rows.append({"map": band.map_name, "band": band.rank, **rates, "embedding_moved": float(mean_shift)})
    return rows


def render_relevance_map(title: str, relevance_map: Floats, layout: UnitLayout) -> bytes:
    """Return a PNG of `relevance_map`, with a labelled row for each channel."""
    channel_count = len(relevance_map)
    plot_height_inches = CHANNEL_HEIGHT_INCHES * min(channel_count, MAX_FULL_HEIGHT_CHANNEL_COUNT)
    figure = Figure(
        figsize=(FIGURE_WIDTH_INCHES, FIGURE_MARGIN_INCHES + plot_height_inches), layout="constrained"
    )
    axes = figure.subplots()
    # The x axis is a percentage, and each row is centred on its channel index.
    extent = (0, 100, channel_count - 0.5, -0.5)
    image = axes.imshow(relevance_map / relevance_map.max(), aspect="auto", cmap="magma", extent=extent)
    tick_labels = [_remove_stream_kind(name) for name in layout.channel_names]
    axes.set_yticks(range(channel_count), tick_labels, fontsize=7, parse_math=False)
    axes.set(title=title, xlabel=f"% of a {'step' if layout.pressure_modality else 'window'}")
    figure.colorbar(image, label="fraction of the maximum relevance")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _remove_stream_kind(channel_name: str) -> str:
    """Convert a name such as `sensors.shoes/left_1` to `shoes/left_1`."""
    _, _, remainder = channel_name.partition(".")
    return remainder
