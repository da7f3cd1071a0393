"""The file naming conventions of dashcams."""
