"""Where the numbers of two runs diverge, layer by layer."""
