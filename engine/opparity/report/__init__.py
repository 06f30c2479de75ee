"""The report of a run, its figures, and the wording that terminal and dashboard share."""
