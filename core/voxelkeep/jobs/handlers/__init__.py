"""One module for each kind of job, each with a `run(lease, progress)`."""
