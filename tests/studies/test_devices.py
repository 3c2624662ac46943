"""Every built-in study with its model split over two simulated devices that reject mixed tensors."""

import pandas as pd
import pytest
import torch

from anchoring import plugins
from tests.devices import simulated_devices, simulated_gpus
from tests.lab import EVERY_STUDY


@pytest.fixture(scope="module")
def split(lab, tmp_path_factory):
    """Its cache is its own, or it would read the CPU's results."""
    own = ("name=split", f"cache_dir={tmp_path_factory.mktemp('cache')}", "batch_tokens=2048")
    with simulated_gpus() as counts:
        return lab.run(*EVERY_STUDY, *own, "device=cuda", "model.gpus=2"), counts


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
    assert counts.syncs == 1
    assert counts.bytes_moved == {("sim:1", "sim:0"): 12}
    assert counts.operations["add"] == counts.operations["mul"] == 1


def test_both_devices_do_the_work(split):
    _, counts = split
    assert min(counts.on_device[0], counts.on_device[1]) > 1000
    assert counts.bytes_moved["sim:0", "sim:1"] > 0


@pytest.mark.parametrize("study", [study.name for study in plugins.studies() if study.builtin])
def test_a_study_on_two_devices_gives_the_cpus_result(split, every_study, study):
    def results(ran):
        if plugins.find_study(study).per_cell:
            return [ran.folder.effect(cell.name) for cell in ran.job.cells]
        return [ran.study(study)]

    for actual, expected in zip(results(split[0]), results(every_study), strict=True):
        assert actual.note.get("not_applicable") == expected.note.get("not_applicable")
        if not expected.note.get("not_applicable"):
            pd.testing.assert_frame_equal(actual.read(), expected.read(), atol=1e-3, rtol=1e-3)
