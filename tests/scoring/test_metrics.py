import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics as reference

from bouts.scoring import metrics


@given(class_count=st.integers(2, 7), seed=st.integers(0, 999))
def test_metrics_agree_with_scikit_learn(class_count, seed):
    generator = np.random.default_rng(seed)
    truth = np.append(np.arange(class_count), generator.integers(0, class_count, 60))
    is_copied = generator.random(len(truth)) < 0.5
    predicted = np.where(is_copied, truth, generator.integers(0, class_count, len(truth)))
    confusion = metrics.compute_confusion_matrix(truth, predicted, class_count)
    assert metrics.compute_headline_metrics(confusion) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, predicted),
            "macro_f1": reference.f1_score(truth, predicted, average="macro"),
            "mcc": reference.matthews_corrcoef(truth, predicted),
        }
    )
    rates = metrics.compute_class_rates(confusion)
    expected = reference.precision_recall_fscore_support(truth, predicted, zero_division=0)[:3]
    assert_allclose([rates["precision"], rates["recall"], rates["f1"]], expected)
    specificity = reference.recall_score(truth != 0, predicted != 0)
    assert rates["specificity"][0] == pytest.approx(specificity)
    tied_scores = generator.integers(0, 5, len(truth)) + (truth == 0)
    expected_auc = reference.roc_auc_score(truth == 0, tied_scores)
    assert metrics.compute_roc_auc(truth == 0, tied_scores) == pytest.approx(expected_auc)


@pytest.mark.parametrize("subject_count", [3, 15])
def test_the_interval_has_95_percent_coverage_when_subjects_differ(subject_count):
    generator, covered_count = np.random.default_rng(0), 0
    for _ in range(400):
        accuracies = generator.normal(0.7, 0.08, subject_count).clip(0, 1)
        confusions = [
            np.array([[correct, 100 - correct], [100 - correct, correct]])
            for correct in generator.binomial(100, accuracies)
        ]
        low, high = metrics.estimate_intervals(confusions)["accuracy"]
        covered_count += low <= 0.7 <= high
    assert covered_count / 400 == pytest.approx(0.95, abs=0.03)
