"""The training loop and the network file format that the torch companions share."""
