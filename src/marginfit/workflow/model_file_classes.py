"""The fixed list of classes that a model file may hold.

A file names a class without its module, so classes can move and old files still load.
"""

from importlib import import_module

_CLASSES = {
    "marginfit.core.certificate": ["Certificate"],
    "marginfit.core.folds": ["InterleavedFolds"],
    "marginfit.core.moments": ["Moments"],
    "marginfit.core.monomials": ["Monomials"],
    "marginfit.estimators.least_squares": ["LinearRegression"],
    "marginfit.estimators.polynomial": ["PolynomialRegression"],
    "marginfit.estimators.polynomial_cv": ["PolynomialRegressionCV"],
    "marginfit.estimators.ridge": ["Ridge"],
    "marginfit.estimators.ridge_cv": ["RidgeCV"],
    "marginfit.stats.estimable": ["Columns", "Estimable"],
    "marginfit.stats.summary": ["JointTest", "RegressionSummary"],
    "marginfit.estimators.kernel_cv": ["SVCCV", "SVRCV"],
    "marginfit.estimators.svc": ["SVC"],
    "marginfit.estimators.svr": ["SVR"],
    "marginfit.estimators.lasso": ["ElasticNet", "Lasso"],
    "marginfit.estimators.lasso_cv": ["ElasticNetCV", "LassoCV"],
    "marginfit.estimators.linear_svm": ["LinearSVC", "LinearSVR"],
    "marginfit.estimators.linear_svm_cv": ["LinearSVCCV", "LinearSVRCV"],
    "marginfit.solvers.lasso.path": ["Path"],
    "marginfit.estimators.sgd": ["SGDClassifier", "SGDRegressor"],
    "marginfit.solvers.descent.basis": ["Basis", "ColumnSums"],
    "marginfit.solvers.descent.online": ["DescentState"],
    "marginfit.solvers.descent.problem": ["DescentHistory"],
    "marginfit.solvers.descent.walk": ["Walk"],
    "marginfit.workflow.baseline": ["Baseline"],
    "marginfit.workflow.encoding": ["Encoding"],
    "marginfit.workflow.features": ["CategoryFeature", "NumberFeature", "SparseFeatures"],
    "marginfit.workflow.options": ["TableOptions"],
    "marginfit.workflow.table_model": ["Scores", "TableModel"],
    "marginfit.workflow.target": ["ClassTarget", "NumberTarget"],
    # A splitter given as `cv` is a few settings.
    "sklearn.model_selection": [
        "GroupKFold",
        "GroupShuffleSplit",
        "KFold",
        "LeaveOneGroupOut",
        "LeaveOneOut",
        "LeavePGroupsOut",
        "LeavePOut",
        "PredefinedSplit",
        "RepeatedKFold",
        "RepeatedStratifiedKFold",
        "ShuffleSplit",
        "StratifiedGroupKFold",
        "StratifiedKFold",
        "StratifiedShuffleSplit",
        "TimeSeriesSplit",
    ],
}
MODULE_OF = {name: module for module, names in _CLASSES.items() for name in names}


def listed_class(name: str) -> type | None:
    """The class of that name, if it is on the list."""
    return getattr(import_module(MODULE_OF[name]), name) if name in MODULE_OF else None
