# Use the zero-shot model's scores as a prior, and add image embeddings of the hand crops.
train: {prior: starter}
image: {model: facebook/dinov2-small}
