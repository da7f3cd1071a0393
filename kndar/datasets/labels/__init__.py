"""Parsers of label, class and review files."""
