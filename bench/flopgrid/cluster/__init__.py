"""Runs on a Slurm cluster. Each job is an ordinary run in a folder of its own, so resuming needs nothing special."""
