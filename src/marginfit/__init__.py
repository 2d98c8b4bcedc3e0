"""Linear regression and support vector machines: fast, right on raw data, and certified."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that importing the package costs nothing.
_EXPORTS = {
    "core.certificate": ["Certificate"],
    "core.errors": ["DependentColumnsWarning", "InputError", "NotSeparableError", "TooLargeError"],
    "estimators.kernel_cv": ["SVCCV", "SVRCV"],
    "estimators.lasso": ["ElasticNet", "Lasso"],
    "estimators.lasso_cv": ["ElasticNetCV", "LassoCV"],
    "estimators.lasso_paths": ["enet_path", "lasso_path"],
    "estimators.least_squares": ["LinearRegression"],
    "estimators.linear_svm": ["LinearSVC", "LinearSVR"],
    "estimators.linear_svm_cv": ["LinearSVCCV", "LinearSVRCV"],
    "estimators.polynomial": ["PolynomialRegression"],
    "estimators.polynomial_cv": ["PolynomialRegressionCV"],
    "estimators.ridge": ["Ridge"],
    "estimators.ridge_cv": ["RidgeCV"],
    "estimators.sgd": ["SGDClassifier", "SGDRegressor"],
    "estimators.svc": ["SVC"],
    "estimators.svr": ["SVR"],
    "io.options": ["ReadOptions"],
    "report.page": ["write_report"],
    "solvers.descent.problem": ["DescentHistory", "DivergenceError"],
    "stats.collinearity": ["collinearity"],
    "stats.correlation": ["pearson", "spearman"],
    "stats.correlation_result": ["Correlation"],
    "workflow.comparison": ["compare"],
    "workflow.fitting": ["fit_table"],
    "workflow.inspection": ["inspect_table"],
    "workflow.model_file": ["load", "save"],
    "workflow.onnx_export": ["export_onnx"],
    "workflow.options": ["TableOptions"],
    "workflow.scanning": ["Scan", "scan"],
    "workflow.table_model": ["TableModel"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted([*_MODULE_OF, "plot"])


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("marginfit.report.plot")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'marginfit' has no attribute {name!r}")
    value = getattr(import_module(f"marginfit.{_MODULE_OF[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
