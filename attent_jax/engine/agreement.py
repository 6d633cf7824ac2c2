"""Checking that all hosts were given the same job."""

from attent_jax.core.errors import InputError
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.hosts import id_of
from attent_jax.stored.jobs import Job, difference


def check_agreement(group: DeviceGroup, job: Job) -> None:
    first, *others = group.share(job.as_json())
    for host, theirs in enumerate(others, 1):
        if found := difference(theirs, Job(**first)):
            raise InputError(
                f"the hosts disagree: host {id_of(host)} has "
                f"{found.replace(' this ', f' host {id_of(0)} ')}; run the same command on the "
                "same files on each"
            )
