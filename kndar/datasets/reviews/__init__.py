"""Review decisions, and the rules by which they change labels and predicted events."""
