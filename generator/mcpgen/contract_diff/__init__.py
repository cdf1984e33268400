"""Compares the contracts of two servers."""
