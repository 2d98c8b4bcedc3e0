"""Inference, correlation, collinearity and influence."""
