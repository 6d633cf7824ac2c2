from attent_jax.reports.verdict.interval import Gain


def estimated_gain(c):
    return Gain(0, -1, 1)
