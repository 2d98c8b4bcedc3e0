"""Least squares and ridge: one file for each shape of problem, and `solve` to choose."""
