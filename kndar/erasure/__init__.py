"""Discovery and removal of one driver's data in a store."""
