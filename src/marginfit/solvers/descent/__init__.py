"""Gradient descent in batches of any size; `fit.descend` and `online.learn` are the entries."""
