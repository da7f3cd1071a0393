"""Parsers of delimited text and time series tables."""
