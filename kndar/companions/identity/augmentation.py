"""Synthesis of training identities by mixing, rescaling and time-warping the units of real people."""

from collections.abc import Sequence

import numpy as np

from kndar.companions.identity.units import SAMPLES_PER_UNIT, UnitLayout
from kndar.core.arrays import Floats, nanmean

PEOPLE_PER_BATCH = 32
UNITS_PER_PERSON = 3
# The probability that an identity has two parents, and then that each channel is swapped between them.
MIXING_PROBABILITY = 0.5
CHANNEL_MIXING_PROBABILITY = 0.5
# The standard deviations of a channel's log gain between people, and between sessions of one person.
PERSON_LOG_GAIN_STD = 0.6
SESSION_LOG_GAIN_STD = 0.18
# Pressure sensors shift and wear, so they vary most. The other channels' log gains are scaled by this.
NON_PRESSURE_GAIN_SCALE = 0.3
TIME_WARP_STD = 0.08
# Just below the last sample index, so that interpolation always has a next sample.
MAX_SAMPLE_POSITION = SAMPLES_PER_UNIT - 1.001


class IdentityAugmenter:
    """Generates synthetic identities, since a few dozen real ones are too few to train an encoder."""

    def __init__(self, units_by_person: Sequence[Floats], layout: UnitLayout) -> None:
        self._units = np.concatenate(units_by_person)
        self._prototypes = np.array([nanmean(units) for units in units_by_person])
        self._unit_counts = np.array([len(units) for units in units_by_person])
        self._first_unit_indices = np.cumsum(self._unit_counts) - self._unit_counts
        self._gain_scales = np.where(layout.pressure_mask, 1, NON_PRESSURE_GAIN_SCALE)[:, None]

    def sample_batch(self, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """Return `UNITS_PER_PERSON` consecutive units of each new identity, and each unit's prototype."""
        gain_shape = (PEOPLE_PER_BATCH, len(self._gain_scales), 1)
        # The first row is the parent of the channels in `mixing_mask`, and the second is that of the rest.
        parent_indices = generator.integers(len(self._unit_counts), size=(2, PEOPLE_PER_BATCH))
        mixed_person_mask = generator.random((PEOPLE_PER_BATCH, 1, 1)) < MIXING_PROBABILITY
        mixing_mask = mixed_person_mask & (generator.random(gain_shape) < CHANNEL_MIXING_PROBABILITY)
        person_gains = np.exp(PERSON_LOG_GAIN_STD * self._gain_scales * generator.normal(size=gain_shape))
        prototypes = np.where(mixing_mask, *self._prototypes[parent_indices]) * person_gains

        # Expand from one entry for each identity to one for each unit.
        parent_indices = np.repeat(parent_indices, UNITS_PER_PERSON, axis=1)
        mixing_mask = np.repeat(mixing_mask, UNITS_PER_PERSON, axis=0)
        person_gains = np.repeat(person_gains, UNITS_PER_PERSON, axis=0)
        prototypes = np.repeat(prototypes, UNITS_PER_PERSON, axis=0)

        unit_offsets = generator.integers(self._unit_counts[parent_indices])
        parent_units = self._units[self._first_unit_indices[parent_indices] + unit_offsets]
        session_gains = np.exp(
            SESSION_LOG_GAIN_STD * self._gain_scales * generator.normal(size=person_gains.shape)
        )
        units = np.where(mixing_mask, *parent_units) * person_gains * session_gains
        return _warp_time(units, generator).astype(np.float32), prototypes.astype(np.float32)


def _warp_time(units: Floats, generator: np.random.Generator) -> Floats:
    """Resample each unit with a random stretch about its centre and a random shift."""
    centre = (SAMPLES_PER_UNIT - 1) / 2
    stretch, shift = TIME_WARP_STD * generator.normal(size=(2, len(units), 1, 1))
    positions = centre + (np.arange(SAMPLES_PER_UNIT) - centre) * (1 + stretch) + shift * centre / 2
    positions = positions.clip(0, MAX_SAMPLE_POSITION)
    previous_indices = positions.astype(int)
    previous_values = np.take_along_axis(units, previous_indices, axis=2)
    next_values = np.take_along_axis(units, previous_indices + 1, axis=2)
    return previous_values + (positions % 1) * (next_values - previous_values)
