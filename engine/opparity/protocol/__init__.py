"""The messages and files that the engine and the runner exchange.

Requests go to the runner as pickles. Results come from a process that ran a commit's code, so
they come back as JSON and arrays, which the engine bounds and validates.
"""
