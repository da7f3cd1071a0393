"""The tables of a run: events, recordings, rates and the submission."""
