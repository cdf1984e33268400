"""Render a project to files, and write them to the output folder."""
