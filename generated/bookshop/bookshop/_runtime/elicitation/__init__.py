"""Asks the user questions, and resumes a call with the answers. `confirmation` confirms destructive calls."""
