"""The ways to install and start a worker."""
