"""Asks the user, and resumes a call with the answer."""
