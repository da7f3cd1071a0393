"""Training of the encoders with the triplet and prototype losses, and calibration on impostor scores."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kndar.companions.identity.augmentation import PEOPLE_PER_BATCH, UNITS_PER_PERSON, IdentityAugmenter
from kndar.companions.identity.gallery import EnrolledPerson, ImpostorScores, average_window_embeddings
from kndar.companions.identity.network import Embedder, Encoder, PrototypeDecoder, compute_triplet_loss
from kndar.companions.identity.settings import IdentitySettings
from kndar.companions.identity.units import UnitLayout, Units, concatenate_units
from kndar.companions.learning.training_loop import LossHistory, fit_network
from kndar.core.arrays import Floats, Ints, nanmean

MIN_TRAINING_PEOPLE = 4
MAX_ENCODER_COUNT = 3
# An impostor score needs two people whom the encoder was not trained on.
MIN_HELD_OUT_PEOPLE = 2
TRIPLET_MARGIN = 1.25
LEARNING_RATE = 2e-3
# An epoch has about a minute of units for each person, so training time does not grow with recording length.
EPOCH_UNITS_PER_PERSON = 60
MIN_EPOCH_PEOPLE = 10
CALIBRATION_ENROLMENT_UNITS = 10
MAX_STORED_IMPOSTOR_SCORES = 2000


def fit_embedder(
    units_by_driver: Mapping[str, Sequence[Units]],
    layout: UnitLayout,
    settings: IdentitySettings,
    device: str,
) -> tuple[Embedder, ImpostorScores, LossHistory]:
    """Fit each encoder with some drivers held out as impostors. The loss history is the last encoder's."""
    drivers = sorted(units_by_driver)
    values_by_driver = {driver: concatenate_units(units_by_driver[driver]) for driver in drivers}
    encoder_count = min(MAX_ENCODER_COUNT, len(drivers) // MIN_HELD_OUT_PEOPLE)
    embedder = Embedder(layout.channel_counts, encoder_count)
    _fit_standardization(embedder, np.concatenate(list(values_by_driver.values())))
    embedder.to(device)

    score_arrays = []
    for encoder_index, encoder in enumerate(embedder.encoders):
        held_out_units = {driver: units_by_driver[driver] for driver in drivers[encoder_index::encoder_count]}
        training_values = [values_by_driver[driver] for driver in drivers if driver not in held_out_units]
        loss_history = _fit_encoder(embedder, encoder, training_values, layout, settings)
        score_arrays += _score_impostors(embedder, encoder_index, held_out_units)
    descending_scores = -np.sort(-np.concatenate(score_arrays))
    impostor_scores = ImpostorScores(
        top_scores=tuple(descending_scores[:MAX_STORED_IMPOSTOR_SCORES].tolist()),
        total_count=len(descending_scores),
    )
    return embedder.eval(), impostor_scores, loss_history


def _fit_standardization(embedder: Embedder, units: Floats) -> None:
    mean_unit = nanmean(units)
    channel_means = mean_unit.mean(axis=1, keepdims=True)
    channel_stds = np.sqrt(nanmean(nanmean((units - channel_means) ** 2), axis=1))
    embedder.input_mean[:] = torch.from_numpy(np.nan_to_num(mean_unit))
    embedder.input_std[:, 0] = torch.from_numpy(np.where(channel_stds > 0, channel_stds, 1))


def _fit_encoder(
    embedder: Embedder,
    encoder: Encoder,
    units_by_person: Sequence[Floats],
    layout: UnitLayout,
    settings: IdentitySettings,
) -> LossHistory:
    device = embedder.input_mean.device
    decoder = PrototypeDecoder(layout.channel_counts).to(device)
    augmenter = IdentityAugmenter(units_by_person, layout)
    person_ids = torch.arange(PEOPLE_PER_BATCH, device=device).repeat_interleave(UNITS_PER_PERSON)

    def compute_batch_losses(_indices: Ints, generator: np.random.Generator) -> dict[str, Tensor]:
        units, prototypes = augmenter.sample_batch(generator)
        embeddings = functional.normalize(encoder(embedder.standardize_units(units)))
        losses = {"triplet": compute_triplet_loss(embeddings, person_ids, TRIPLET_MARGIN)}
        if settings.prototype_weight:
            prototype_loss = functional.mse_loss(decoder(embeddings), embedder.standardize_units(prototypes))
            losses["prototype"] = settings.prototype_weight * prototype_loss
        return losses

    network = nn.ModuleList([encoder, decoder])
    return fit_network(
        network,
        parameter_groups=[{"params": network.parameters(), "lr": LEARNING_RATE}],
        compute_losses=compute_batch_losses,
        example_count=EPOCH_UNITS_PER_PERSON * max(len(units_by_person), MIN_EPOCH_PEOPLE),
        batch_size=len(person_ids),
        epoch_count=settings.epochs,
    )


def _score_impostors(
    embedder: Embedder, encoder_index: int, units_by_driver: Mapping[str, Sequence[Units]]
) -> list[Floats]:
    """Enrol each driver, and return the scores of each driver's windows against each other driver."""
    enrolled_people = {}
    for driver, recording_units in units_by_driver.items():
        enrolment_units = concatenate_units(recording_units)[:CALIBRATION_ENROLMENT_UNITS]
        enrolment_embeddings = embedder.embed_units(enrolment_units, encoder_index)
        enrolled_people[driver] = EnrolledPerson.from_embeddings(enrolment_embeddings)

    score_arrays = []
    for impostor, recording_units in units_by_driver.items():
        embeddings_by_recording = [
            average_window_embeddings(
                embedder.embed_units(units.values, encoder_index), units.group_into_windows()
            )
            for units in recording_units
        ]
        window_embeddings = np.concatenate(embeddings_by_recording)
        for driver, person in enrolled_people.items():
            if driver != impostor:
                score_arrays.append(person.score_embeddings(window_embeddings))
    return score_arrays
