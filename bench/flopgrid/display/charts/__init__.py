"""Defines the report's charts in Altair. One definition gives the page's inline SVG and the exported SVG and PNG.

`display/drawing.py` turns the definitions into pictures.
"""
