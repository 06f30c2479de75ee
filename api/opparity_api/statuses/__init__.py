"""Tells the forges what the jobs found.

`drafts` keeps each status and comment in the database as it should read, and `posting` sends what
is due. So a forge gets the latest state, whatever order the jobs end in and however long it is
down.
"""
