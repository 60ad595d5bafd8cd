"""What to change in a JAX program, each with what is at stake, the line and the change."""
