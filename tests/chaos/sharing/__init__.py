"""Rounds in which the clients of a module share its state, and hear from one another."""
