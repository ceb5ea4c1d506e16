"""Models that scikit-learn, XGBoost and LightGBM train here, as their converters write them."""

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import hotloop

pytestmark = pytest.mark.filterwarnings("ignore")

random = np.random.default_rng(0)
X = random.standard_normal((600, 6), np.float32)
X[:, 5] = random.integers(0, 12, len(X))  # A category.
AMOUNT = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 5] % 3 + random.normal(0, 0.3, len(X))
GAPPY = np.where(random.random(X.shape) < [0.1] * 5 + [0], np.nan, X).astype(np.float32)
TRAINING = 400


def classes(labels):
    edges = np.quantile(AMOUNT, np.linspace(0, 1, len(labels) + 1)[1:-1])
    return np.array(labels)[np.digitize(AMOUNT, edges)]


def prepared(model):
    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    columns = make_column_transformer(
        (numbers, [0, 1, 2, 3]),
        (make_pipeline(SimpleImputer(), preprocessing.Binarizer()), [4]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), [5]),
        (preprocessing.OrdinalEncoder(), [5]),
    )
    return make_pipeline(columns, preprocessing.Normalizer(), model)


def assert_agrees(model, rows):
    feed = {model.graph.input[0].name: rows[TRAINING:]}
    data = model.SerializeToString()
    expected = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(
        None, feed
    )
    for device in hotloop.available_devices():
        actual = hotloop.Session(data, device=device, precision="fp32").run(feed).values()
        for ours, theirs in zip(actual, expected, strict=True):
            if isinstance(theirs, list):
                assert ours == [pytest.approx(row, rel=1e-4, abs=1e-4) for row in theirs]
                continue
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if theirs.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
            else:
                assert ours.tolist() == theirs.tolist()


def check_scikit_learn(model, rows, target):
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    model.fit(rows[:TRAINING], target[:TRAINING])
    assert_agrees(skl2onnx.to_onnx(model, rows, target_opset={"": 18, "ai.onnx.ml": 3}), rows)


LABELS = {"two": [3, 8], "strings": ["low", "middle", "high"]}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (DecisionTreeClassifier(), X),
        (ensemble.RandomForestClassifier(41, min_samples_leaf=2), GAPPY),
        (ensemble.ExtraTreesClassifier(9, min_samples_leaf=3), X),
        (ensemble.GradientBoostingClassifier(n_estimators=10), X),
        (ensemble.AdaBoostClassifier(n_estimators=5), X),
        (linear_model.LogisticRegression(), X),
        (linear_model.RidgeClassifier(), X),
        (svm.LinearSVC(), X),
        (svm.SVC(kernel="poly"), X),
        (svm.SVC(probability=True), X),
        (GaussianNB(), X),
        (KNeighborsClassifier(), X),
        (MLPClassifier(max_iter=20), X),
        (prepared(linear_model.LogisticRegression()), GAPPY),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learn_classifiers(model, rows, labels):
    check_scikit_learn(model, rows, classes(LABELS[labels]))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (ensemble.RandomForestRegressor(10), GAPPY),
        (ensemble.GradientBoostingRegressor(n_estimators=10), X),
        (ensemble.IsolationForest(n_estimators=4), X),
        (linear_model.Ridge(), X),
        (svm.SVR(), X),
        (svm.OneClassSVM(), X),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learn_regressors_and_detectors(model, rows):
    check_scikit_learn(model, rows, AMOUNT)


TARGETS = {"amount": AMOUNT, "two": classes([0, 1]), "four": classes([0, 1, 2, 3])}
INPUTS = [("x", FloatTensorType([None, X.shape[1]]))]


@pytest.mark.parametrize("target", TARGETS)
def test_xgboost(target):
    kind = xgboost.XGBRegressor if target == "amount" else xgboost.XGBClassifier
    model = kind(n_estimators=40, n_jobs=1).fit(GAPPY[:TRAINING], TARGETS[target][:TRAINING])
    assert_agrees(onnxmltools.convert_xgboost(model, initial_types=INPUTS), GAPPY)


@pytest.mark.parametrize("target", [*TARGETS, "strings"])
def test_lightgbm(target):
    kind = lightgbm.LGBMRegressor if target == "amount" else lightgbm.LGBMClassifier
    model = kind(n_estimators=40, n_jobs=1, verbose=-1, min_data_per_group=5, cat_smooth=1)
    truth = classes(LABELS["strings"]) if target == "strings" else TARGETS[target]
    model.fit(GAPPY[:TRAINING], truth[:TRAINING], categorical_feature=[5])
    assert_agrees(onnxmltools.convert_lightgbm(model, initial_types=INPUTS), GAPPY)
