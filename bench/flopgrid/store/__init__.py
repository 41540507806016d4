"""The result format."""
