"""Fits `flopgrid advise` to published times. It is a tool for developers, and is not installed."""
