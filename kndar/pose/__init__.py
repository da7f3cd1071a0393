"""Detection and tracking of the driver's key points in video frames."""
