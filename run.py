"""The `attent` command, for use from a checkout."""

from attent_jax.cli.main import run

if __name__ == "__main__":
    run()
