"""Runs a user's command, judges the calls that its processes sample, and reports on the record.

Start at `launch`. The code inside the user's processes is `opparity.runner.recording`, and the
files that both write are described in `opparity.records`.
"""
