"""Ceilings and floors on one build."""
