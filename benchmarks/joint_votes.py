"""The baseline for gestures: the method of WakeUpWithKinect, a hard vote of independent joints.

Each joint has a 5-state HMM for each class, on positions that are standardized over the sequence, and a
threshold model that lets it abstain. Frames are buffered, and the buffer is classified while its length is
close to that of a class's examples. The original is told which class to expect; here any class may win.
"""

import logging

import numpy as np
from hmmlearn.hmm import GaussianHMM
from scipy.linalg import block_diag

from kndar.core.types import Segment

STATE_COUNT = 5
MIN_VOTES = 5
LENGTH_TOLERANCE = 0.2
"""The largest relative difference between the buffer's length and a class's mean length."""
MAX_SELF_TRANSITION = 0.95
MIN_STD = 1e-6
MIN_DENSITY = 1e-30


def standardize_positions(positions):
    """Return `positions` with zero mean and unit variance along the first axis, which is time."""
    return (positions - positions.mean(axis=0)) / (positions.std(axis=0) + MIN_STD)


def fit_left_right_hmm(sequences):
    """Fit a left-to-right Gaussian HMM to `sequences`, each of shape (frames, 2)."""
    positions = np.concatenate(sequences)
    lengths = [len(sequence) for sequence in sequences]
    # The means are initialized from a uniform segmentation of each sequence into states.
    states = np.concatenate([np.arange(length) * STATE_COUNT // length for length in lengths])
    hmm = GaussianHMM(STATE_COUNT, "diag", params="mct", init_params="", n_iter=30, tol=0.1)
    hmm.startprob_ = np.eye(STATE_COUNT)[0]
    hmm.transmat_ = 0.8 * np.eye(STATE_COUNT) + 0.2 * np.eye(STATE_COUNT, k=1)
    hmm.transmat_[-1, -1] = 1
    hmm.means_ = np.array([positions[states == state].mean(axis=0) for state in range(STATE_COUNT)])
    hmm.covars_ = np.ones((STATE_COUNT, 2))
    hmm.fit(positions, lengths)
    return hmm


class JointVotes:
    """The HMMs of every joint and class. For each joint, the states of all classes are concatenated."""

    def __init__(self, examples_by_class):
        """Fit the models. `examples_by_class` maps a class id to arrays of shape (frames, joints, 2)."""
        logging.getLogger("hmmlearn").setLevel(logging.ERROR)
        self._class_ids = list(examples_by_class)
        class_examples = list(examples_by_class.values())
        self._mean_lengths = np.array([np.mean(list(map(len, examples))) for examples in class_examples])
        _, joint_count, _ = class_examples[0][0].shape

        means = []
        variances = []
        transitions = []
        for joint in range(joint_count):
            hmms = [
                fit_left_right_hmm([standardize_positions(example)[:, joint] for example in examples])
                for examples in class_examples
            ]
            means.append(np.concatenate([hmm.means_ for hmm in hmms]))
            variances.append(np.concatenate([hmm.covars_.diagonal(axis1=1, axis2=2) for hmm in hmms]))
            transitions.append(block_diag(*(hmm.transmat_ for hmm in hmms)))
        self._means = np.array(means)
        self._variances = np.array(variances)
        self._class_transitions = np.array(transitions)

        # The threshold model is ergodic: it has the same states and self-transitions, in any order.
        diagonals = self._class_transitions.diagonal(axis1=1, axis2=2)
        self_transitions = diagonals.clip(max=MAX_SELF_TRANSITION)[..., None]
        identity = np.eye(self_transitions.shape[1])
        other_transitions = (1 - self_transitions) * (1 - identity) / (len(identity) - 1)
        self._threshold_transitions = self_transitions * identity + other_transitions

    def detect_repetitions(self, video_id, times_s, positions):
        """Yield a `Segment` for each repetition in `positions`, of shape (frames, joints, 2)."""
        start = 0
        for stop in range(1, len(positions) + 1):
            length = stop - start
            matches_length = np.abs(length / self._mean_lengths - 1) <= LENGTH_TOLERANCE
            class_index = self._classify_buffer(positions[start:stop]) if matches_length.any() else None
            if class_index is not None and matches_length[class_index]:
                yield Segment(video_id, self._class_ids[class_index], times_s[start], times_s[stop - 1])
                start = stop
            elif length > (1 + LENGTH_TOLERANCE) * self._mean_lengths.max():
                start = stop

    def _classify_buffer(self, positions):
        """Return the index of the class with the most votes, or None if it has fewer than `MIN_VOTES`."""
        residuals = standardize_positions(positions)[:, :, None] - self._means
        log_densities = -(residuals**2 / self._variances + np.log(self._variances)).sum(axis=-1) / 2
        densities = np.exp(log_densities) + MIN_DENSITY
        _, joint_count, total_state_count = densities.shape

        # The forward algorithm, on both models with the same scale so that their likelihoods are comparable.
        start_probabilities = np.tile(np.eye(STATE_COUNT)[0], len(self._class_ids))
        class_forward = start_probabilities * densities[0]
        threshold_forward = densities[0] / total_state_count
        for density in densities[1:]:
            scale = threshold_forward.sum(axis=1, keepdims=True)
            class_forward = (class_forward[:, None] @ self._class_transitions)[:, 0] * density / scale
            threshold_forward = (
                (threshold_forward[:, None] @ self._threshold_transitions)[:, 0] * density / scale
            )

        class_likelihoods = class_forward.reshape(joint_count, -1, STATE_COUNT).sum(axis=2)
        is_voting = class_likelihoods.max(axis=1) > threshold_forward.sum(axis=1)
        votes = np.bincount(class_likelihoods.argmax(axis=1)[is_voting], minlength=1)
        return votes.argmax() if votes.max() >= MIN_VOTES else None
