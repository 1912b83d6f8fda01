"""The `jax-miops` command."""
