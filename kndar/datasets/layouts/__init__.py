"""Parsers of dataset layouts: AI City, a manifest, a video directory with its roster, and `.npz` files."""
