"""flopgrid: a verified framework × device × precision matrix."""

__version__ = "0.1.0"
