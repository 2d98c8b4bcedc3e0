"""The scikit-learn classes: validate, choose a solver, name the results."""
