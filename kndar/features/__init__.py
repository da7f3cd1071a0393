"""Compute feature columns on one time grid from a recording's streams.

The names of feature groups, measures and windows are storage format: feature tables and models hold them.
"""
