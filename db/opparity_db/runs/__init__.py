"""Stores the records of runs, and summarises them as they arrive so that every read is bounded.

Start at `uploads`. Each file is kept whole in `chunks`, and `summaries` keeps a short one beside it
in the same format. So `opparity.records` reads either, and `overview` uses the short ones.
"""
