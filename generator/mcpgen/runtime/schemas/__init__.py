"""Walks, outlines and validates JSON Schemas."""
