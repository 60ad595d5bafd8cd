"""Artifacts, and the five format-neutral models that every view draws."""
