"""The pipeline. Start with `predict.py` and `train.py`, which call the stages in order.

Each subpackage is one stage: planning, extraction, training, inference and publishing.
"""
