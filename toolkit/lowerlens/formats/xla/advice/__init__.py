"""Advice on what to change in a JAX program. Each piece gives the cost, the source line and the change."""
