"""Reviewing events with their video: the queue, its server and its page."""
