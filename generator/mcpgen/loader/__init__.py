"""Loads files and URLs as trees of nodes that know their line and column and follow `$ref`s."""
