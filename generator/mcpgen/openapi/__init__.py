"""Converts an OpenAPI document to the runtime's objects that describe an API and its tools."""
