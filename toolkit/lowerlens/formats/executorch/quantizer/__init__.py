"""Quantizing a finished program, and measuring which of its layers can bear it."""
