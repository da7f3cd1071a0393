"""Cabin video in, driver actions with start and end times out."""
