"""Tests of each tool's requests and validation, one module per tag."""
