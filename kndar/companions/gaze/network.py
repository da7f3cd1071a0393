"""The gaze network, after Gupta, Tafasca and Odobez (2022), with a TTFNet box head.

The attribute names of submodules are safetensors keys, and therefore storage format.
"""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from kndar.models.hub import load_from_hub

FEATURE_CHANNELS = 48
OUTPUT_STRIDE = 4
BACKBONE_STAGES = (-4, -3, -2, -1)
# The last stage encodes only that the crop shows a head. The previous one, as a grid, encodes its pose.
HEAD_STAGE = -2
HEAD_GRID_SIZE = 3
HEAD_DROPOUT = 0.3
# The gaze cone and the head mask.
CUE_CHANNELS = 2
SUMMARY_BLOCK_COUNT = 3
HEATMAP_HEAD_CHANNELS = (FEATURE_CHANNELS + 1, FEATURE_CHANNELS, FEATURE_CHANNELS, 32, 16)
HEATMAP_DILATION = 3
BOX_HEAD_CHANNELS = 32
EDGE_DISTANCE_SCALE = 0.1
# Within this normalized distance of the eye point, the gaze cone fades to 0.
CONE_FADE_RADIUS = 0.1
# An initial probability of 1%, so that the focal loss of the many negative cells does not dominate.
HEATMAP_PRIOR_LOGIT = -4.6


class GazeNetworkOutputs(NamedTuple):
    """The outputs for a batch. The first axis of each is the image."""

    direction: Tensor
    """The gaze direction, as a 2D unit vector."""
    heatmap: Tensor
    """Values from 0 to 1, with shape (image, row, column)."""
    edge_distances: Tensor
    """The normalized distance from each cell to the left, top, right and bottom of its predicted box."""
    attention: Tensor
    """The fusion weights, with shape (image, modality)."""


def load_pretrained_backbone(model_name: str | None, setting_key: str) -> nn.Module:
    """Load `model_name`, or build a small untrained ResNet, which suffices for a rendered pose.

    `setting_key` is the setting that an error message names.
    """
    if model_name:
        return load_from_hub(_load_backbone, model_name, setting_key, out_indices=BACKBONE_STAGES)
    config = transformers.ResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 48, 64],
        depths=[1] * len(BACKBONE_STAGES),
        layer_type="basic",
        out_indices=BACKBONE_STAGES,
    )
    return transformers.AutoBackbone.from_config(config)


def _load_backbone(model_name: str, **options: Any) -> nn.Module:
    """Load a backbone without `AutoBackbone`, which queries the hub even for a cached model."""
    config = transformers.AutoConfig.from_pretrained(
        model_name, local_files_only=options.get("local_files_only", False)
    )
    return transformers.MODEL_FOR_BACKBONE_MAPPING[type(config)].from_pretrained(model_name, **options)


def build_backbone(config: Mapping[str, Any]) -> nn.Module:
    """Build an untrained backbone from a stored `config`, so that inference needs no hub access."""
    return transformers.AutoBackbone.from_config(transformers.AutoConfig.for_model(**config))


def compute_cell_centres(grid_size: int, device: torch.device) -> Tensor:
    """Return the normalized x and y of each cell's centre, with shape (2, `grid_size`, `grid_size`)."""
    coordinates = (torch.arange(grid_size, device=device) + 0.5) / grid_size
    return torch.stack(torch.meshgrid(coordinates, coordinates, indexing="xy"))


def _build_conv_block(in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(
        in_channels,
        out_channels,
        kernel_size=3,
        stride=stride,
        padding=dilation,
        dilation=dilation,
        bias=False,
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.GELU())


def _compute_gaze_cone(eye_points: Tensor, directions: Tensor, size_px: int) -> Tensor:
    """Return, for each pixel, the rectified cosine between its offset from the eye and the gaze direction."""
    offsets = compute_cell_centres(size_px, eye_points.device) - eye_points[..., None, None]
    projections = (offsets * directions[..., None, None]).sum(dim=1, keepdim=True)
    x_offsets, y_offsets = offsets.split(1, dim=1)
    return functional.gelu(projections / torch.hypot(x_offsets, y_offsets).clamp(min=CONE_FADE_RADIUS))


class _ModalityBranch(nn.Module):
    """A feature pyramid over one modality, conditioned on the gaze cone and the head mask."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.laterals = nn.ModuleList(
            nn.Conv2d(channels, FEATURE_CHANNELS, kernel_size=1) for channels in backbone.channels
        )
        joined_channels = FEATURE_CHANNELS + CUE_CHANNELS
        self.join = nn.Sequential(
            nn.BatchNorm2d(joined_channels), _build_conv_block(joined_channels, FEATURE_CHANNELS)
        )
        self.summary = nn.Sequential(
            *(
                _build_conv_block(FEATURE_CHANNELS, FEATURE_CHANNELS, stride=2)
                for _ in range(SUMMARY_BLOCK_COUNT)
            )
        )

    def forward(self, images: Tensor, cues: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature map, and a pooled summary of it from which attention is computed."""
        stage_outputs = self.backbone(images).feature_maps
        cues = functional.avg_pool2d(cues, OUTPUT_STRIDE)
        _, _, height, width = cues.shape
        pyramid = sum(
            functional.interpolate(lateral(stage_output), (height, width), mode="bilinear")
            for lateral, stage_output in zip(self.laterals, stage_outputs, strict=True)
        )
        feature_map = self.join(torch.cat([pyramid, cues], dim=1))
        return feature_map, self.summary(feature_map).amax(dim=(2, 3))


class GazeNetwork(nn.Module):
    """Predicts a gaze direction, then a heatmap and boxes from the attention-weighted modalities.

    `backbones` has one entry for the head crop, named `head`, and one for each modality.
    Without `uses_head_crop`, the direction is that of the regressed offset alone.
    """

    def __init__(self, backbones: Mapping[str, nn.Module], uses_head_crop: bool) -> None:
        super().__init__()
        self.head_backbone = backbones["head"]
        self.uses_head_crop = uses_head_crop
        head_feature_count = self.head_backbone.channels[HEAD_STAGE] * HEAD_GRID_SIZE**2
        self.direction = nn.Sequential(
            nn.Flatten(),
            nn.BatchNorm1d(head_feature_count, affine=False),
            nn.Dropout(HEAD_DROPOUT),
            nn.Linear(head_feature_count, out_features=2),
        )
        self.branches = nn.ModuleDict(
            {name: _ModalityBranch(backbone) for name, backbone in backbones.items() if name != "head"}
        )
        self.attention = nn.Linear(FEATURE_CHANNELS * len(self.branches), len(self.branches))
        heatmap_blocks = [
            _build_conv_block(in_channels, out_channels, dilation=HEATMAP_DILATION)
            for in_channels, out_channels in itertools.pairwise(HEATMAP_HEAD_CHANNELS)
        ]
        logit_layer = nn.Conv2d(HEATMAP_HEAD_CHANNELS[-1], out_channels=1, kernel_size=1)
        nn.init.constant_(logit_layer.bias, HEATMAP_PRIOR_LOGIT)
        self.heat = nn.Sequential(*heatmap_blocks, logit_layer)
        self.boxes = nn.Sequential(
            _build_conv_block(FEATURE_CHANNELS, BOX_HEAD_CHANNELS),
            _build_conv_block(BOX_HEAD_CHANNELS, BOX_HEAD_CHANNELS),
            nn.Conv2d(BOX_HEAD_CHANNELS, out_channels=4, kernel_size=1),
        )

    def get_backbones(self) -> dict[str, nn.Module]:
        """Return the `backbones` that were passed to the constructor."""
        modality_backbones = {name: branch.backbone for name, branch in self.branches.items()}
        return {"head": self.head_backbone} | modality_backbones

    def forward(self, batch: Mapping[str, Tensor]) -> GazeNetworkOutputs:
        """Run on the collated results of `build_network_inputs`, with `regressed_offset` added."""
        direction = batch["regressed_offset"]
        if self.uses_head_crop:
            head_features = self.head_backbone(batch["head"]).feature_maps[HEAD_STAGE]
            direction = direction + self.direction(
                functional.adaptive_avg_pool2d(head_features, HEAD_GRID_SIZE)
            )
        direction = functional.normalize(direction)
        head_mask = batch["head_mask"]
        gaze_cone = _compute_gaze_cone(batch["eye_point"], direction, head_mask.shape[-1])
        cues = torch.cat([gaze_cone, head_mask], dim=1)

        feature_maps = []
        summaries = []
        for modality, branch in self.branches.items():
            feature_map, summary = branch(batch[modality], cues)
            feature_maps.append(feature_map)
            summaries.append(summary)
        attention = self.attention(torch.cat(summaries, dim=1)).softmax(dim=1)
        fused_features = (torch.stack(feature_maps, dim=1) * attention[..., None, None, None]).sum(dim=1)

        pooled_cone = functional.avg_pool2d(gaze_cone, OUTPUT_STRIDE)
        heatmap = self.heat(torch.cat([fused_features, pooled_cone], dim=1))[:, 0].sigmoid()
        edge_distances = EDGE_DISTANCE_SCALE * functional.softplus(self.boxes(fused_features))
        return GazeNetworkOutputs(direction, heatmap, edge_distances, attention)
