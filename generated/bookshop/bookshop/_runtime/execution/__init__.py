"""Runs tools: validates, confirms, sends, pages and formats."""
