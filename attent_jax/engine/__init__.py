"""The online loop, which runs any method on any number of devices and hosts, and resumes it."""
