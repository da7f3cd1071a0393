"""Writers of events in other tools' formats."""
