"""Encodes a call's arguments as an HTTP request, with no I/O."""
