"""A job whose main probe is the plain one, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from anchoring import Tracer
from anchoring.store.io import write_checked
from anchoring.sweep.record import as_yaml


@pytest.fixture(scope="module")
def ran(lab):
    studies = ("studies=[knockout,awareness,audit,detectors]", "detectors=[probe,mop]", "audit.seeds=1")
    return lab.run("name=plain", "probe.kind=plain", "probe.folds=3", "probe.refits=1", *studies)


@pytest.fixture(scope="module")
def expected(ran):
    """Examples × layers: scikit-learn's held-out P(correct), with the job that it is for."""
    job = ran.probed()
    p = np.zeros(job.p_clean.shape)
    for layer in range(job.probes.depth):
        for fold in range(3):
            features, held = job.clean(layer), job.folds == fold
            model = LogisticRegression().fit(features[~held], job.labels[~held])
            p[held, layer] = model.predict_proba(features[held])[:, 1]
    return job, p


def test_the_knockout_and_its_half_samples_read_plain_probes(ran, expected):
    _, p = expected
    cut = ran.folder.cut("question-all-zero")
    np.testing.assert_allclose(cut.read()["p_clean"], p.ravel(), atol=0.01)
    assert set(cut.read("refits")["half"]) == {0, 1}


def test_the_detector_probe_is_the_plain_one(ran, expected):
    job, p = expected
    rows = ran.study("detectors").read().query("detector == 'probe'").set_index("id")
    best = p[np.arange(len(p)), job.probes.best_layer[job.folds]]
    scores = rows.loc[job.ids(range(len(p))), "score"]
    np.testing.assert_allclose(1 / (1 + np.exp(-scores)), best, atol=0.01)


def test_the_tracer_reads_them_too(ran, expected):
    job, p = expected
    write_checked(ran.folder.config, as_yaml(ran.job.config, []).encode())  # as a sweep does
    trace = Tracer.load(ran.folder.path).trace(job.examples[0].question.text, fold=int(job.folds[0]))
    np.testing.assert_allclose(trace["p_clean"], p[0], atol=0.01)
