"""Index constants for bounding boxes, whose coordinates are left, top, right and bottom."""

TOP_LEFT = slice(0, 2)
BOTTOM_RIGHT = slice(2, 4)
