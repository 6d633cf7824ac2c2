"""The Python interface: an object for a service, and pure functions for JAX users."""
