"""Frames in, frames out. Nothing here knows a format or a view."""
