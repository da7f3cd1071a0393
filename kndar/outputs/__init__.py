"""The results of a run, and the tables, report, video and exports that are built from them."""
