"""The matplotlib twin of each view, and the colours that both use."""
