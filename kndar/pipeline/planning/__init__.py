"""Decide what a command extracts, which model scores each recording, and which run that makes."""
