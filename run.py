"""The `attent` command, for use from a checkout."""

from attent_jax.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
