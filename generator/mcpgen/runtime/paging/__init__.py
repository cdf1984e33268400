"""Finds and fetches the next page of a list."""
