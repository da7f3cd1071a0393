"""The text prompts that images are compared with, and directions in their embedding space."""

from collections.abc import Iterable

import numpy as np

from kndar.core.arrays import Floats
from kndar.scorers.model import PromptEmbeddings
from kndar.zero_shot.actions import DRIVING, NEGATIVE_ACTIONS, Action

# Each pair is a positive and a negative prompt.
GLASSES = ("a face wearing glasses", "a face with no glasses")
SUNGLASSES = ("a face wearing dark sunglasses", "a face wearing glasses")
INFRARED = ("a black and white infrared photo", "a colour photo")
# This factor converts cosine similarities to approximately the image model's logits.
LOGIT_SCALE = 100


def list_prompts(actions: Iterable[Action]) -> list[str]:
    """Return, sorted, every prompt that is needed to score `actions`."""
    prompts = {*GLASSES, *SUNGLASSES, *INFRARED}
    for action in (DRIVING, *NEGATIVE_ACTIONS, *actions):
        prompts.update(_format_prompts(action))
    return sorted(prompts)


def compute_action_direction(action: Action, embeddings: PromptEmbeddings) -> Floats:
    """Return the direction from the mean embedding of normal driving to that of `action`."""
    return LOGIT_SCALE * (_average_prompts(action, embeddings) - _average_prompts(DRIVING, embeddings))


def compute_pair_direction(pair: tuple[str, str], embeddings: PromptEmbeddings) -> Floats:
    """Return the direction from the negative prompt of `pair` to its positive prompt."""
    positive, negative = pair
    return LOGIT_SCALE * (embeddings[positive] - embeddings[negative])


def _format_prompts(action: Action) -> list[str]:
    return [f"a photo of a driver {phrase}" for phrase in action.phrases]


def _average_prompts(action: Action, embeddings: PromptEmbeddings) -> Floats:
    return np.mean([embeddings[prompt] for prompt in _format_prompts(action)], axis=0)
