"""Prints the float32 matrix-multiply rate that JAX sustains here, in GFLOP/s, at its best shape."""

import statistics
import time

import jax
import jax.numpy as jnp

SHAPES = [(394, 768, 2304), (394, 3072, 768), (1024, 1024, 1024), (1576, 768, 768)]


@jax.jit
def multiply_each(lefts: jax.Array, right: jax.Array) -> jax.Array:
    # One row of each product is kept, so the time is not that of allocating results.
    def first_row(left: jax.Array) -> jax.Array:
        return jax.lax.optimization_barrier(jnp.dot(left, right, precision="highest"))[0]

    return jax.lax.map(first_row, lefts)


def rate(rows: int, inner: int, columns: int, products: int = 16) -> float:
    lefts, right = jnp.ones((products, rows, inner)), jnp.ones((inner, columns))
    seconds = []
    for _ in range(6):
        started = time.perf_counter()
        multiply_each(lefts, right).block_until_ready()
        seconds.append(time.perf_counter() - started)
    return 2 * products * rows * inner * columns / statistics.median(seconds[1:]) / 1e9


if __name__ == "__main__":
    print(max(rate(*shape) for shape in SHAPES))
