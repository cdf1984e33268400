"""Converts an API's reply to a tool result."""
