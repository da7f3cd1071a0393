"""Scorers, which turn features into class probabilities, and the models that combine them."""
