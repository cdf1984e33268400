"""Loads files and URLs as trees of nodes that know their position and follow `$ref`s."""
