"""Decoding of timestamped, upright video frames from any URI."""
