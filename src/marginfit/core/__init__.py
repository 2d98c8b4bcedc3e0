"""Designs, moments, folds, kernels, losses and the thread pool."""
