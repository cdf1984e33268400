"""Implements the protocol's methods, a module for each family."""
