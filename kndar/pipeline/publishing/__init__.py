"""Write detected events to the store as a run: tables, submission, metrics and report."""
