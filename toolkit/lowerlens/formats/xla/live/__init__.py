"""JAX's own objects. Only `objects` is imported before one is met, and it does not import jax."""
