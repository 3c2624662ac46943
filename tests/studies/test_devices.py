"""Every built-in study with its model split over two simulated devices that reject mixed tensors."""

import pandas as pd
import pytest
import torch

from anchoring.probes.crossfit import fit_probe
from tests.devices import simulated_devices, simulated_gpus
from tests.lab import EVERY_STUDY, STUDIES

QUICK = (*EVERY_STUDY, "probe.c=0.1", "probe.refits=0", "shard_size=200", "batch_tokens=8192")
"""A simulated operation is slow, so there are few batches, and the search for C has a test of its own.
With a smaller C too few verdicts flip to fit a gate on."""


@pytest.fixture(scope="module")
def on_cpu(lab):
    return lab.run(*QUICK, "name=unsplit")


@pytest.fixture(scope="module")
def split(lab, tmp_path_factory):
    """Its cache is its own, or it would read the CPU's results."""
    own = ("name=split", f"cache_dir={tmp_path_factory.mktemp('cache')}")
    with simulated_gpus() as counts:
        return lab.run(*QUICK, *own, "device=cuda", "model.gpus=2"), counts


def test_the_simulated_devices_reject_what_cuda_rejects():
    with simulated_devices() as counts:
        first, second = torch.ones(3, device="sim:0"), torch.tensor([1.0, 2, 3], device="sim:1")
        for other in (second, torch.ones(3)):
            with pytest.raises(RuntimeError, match="same device"):
                first + other
        with pytest.raises(RuntimeError, match="same device"):
            torch.ones(3)[first.long()]
        with pytest.raises(TypeError, match="numpy"):
            first.numpy()
        counts.clear()
        assert (first * torch.tensor(2.0) + second.to("sim:0"))[torch.tensor([2])].item() == 5
    assert counts.syncs == 2  # for the index, and for the value
    assert counts.bytes_moved == {("sim:1", "sim:0"): 12}
    assert counts.operations["add"] == counts.operations["mul"] == 1


def test_the_search_for_c_on_a_device_gives_the_cpus_probe():
    features = torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
    labels, folds = features[:, 0] + features[:, 1].flip(0) > 0, torch.arange(60) % 3
    with simulated_devices():
        probe = fit_probe(features.to("sim:1"), labels, folds)
    torch.testing.assert_close(vars(probe), vars(fit_probe(features, labels, folds)))


def test_both_devices_do_the_work(split):
    _, counts = split
    assert min(counts.on_device[0], counts.on_device[1]) > 1000
    assert counts.bytes_moved["sim:0", "sim:1"] > 0


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_on_two_devices_gives_the_cpus_result(split, on_cpu, study):
    assert_same_study(split[0], on_cpu, study)


def assert_same_study(on_device, on_cpu, study):
    def results(ran):
        if study == "knockout":
            return [ran.folder.cut(cell.name) for cell in ran.job.cuts]
        return [ran.study(study)]

    for actual, expected in zip(results(on_device), results(on_cpu), strict=True):
        assert actual.note["parts"] == expected.note["parts"] != []
        assert not actual.note["details"].get("not_applicable")  # the detectors that were not fitted
        for part in expected.note["parts"]:
            pd.testing.assert_frame_equal(actual.read(part), expected.read(part), atol=1e-3, rtol=1e-3)
