"""Authenticates requests to an API."""
