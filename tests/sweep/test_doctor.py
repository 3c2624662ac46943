import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

from anchoring.config import WandbConfig
from anchoring.doctor import checks
from anchoring.doctor.checks import check_hub, check_wandb
from anchoring.doctor.hardware import check_gpus, check_hardware
from anchoring.errors import UserError
from anchoring.lm.engine.edits import Knockout, Reweight
from anchoring.lm.loading import gpus
from anchoring.lm.loading.checkpoint import resolve_device
from tests.devices import simulated_gpus

INSTALL = "run `pip install uv && python -m uv pip install "
INSTALL += "--reinstall-package torch torch==2.13.0 --torch-backend="
TRIAL = ("generation", "knockout", "gradient", "probe")


def levels(findings):
    return {finding.subject: finding.level for finding in findings}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets what `nvidia-smi` says and which CUDA torch is built for. torch finds no GPU."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "first", lambda: None)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.13.0+any"))

    def set_up(says, cuda="13.0", code=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{says}'\nexit {code}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(torch.version, "cuda", cuda)

    return set_up


def test_a_sound_machine_passes_and_nothing_is_left_behind(cli):
    result = cli("doctor", "~local", "device=cpu", "wandb.mode=disabled", "-m", "model.dtype=auto,bfloat16")
    assert result.code == 0, result.out
    assert "in float32 on cpu" in result.out
    assert "in bfloat16 on cpu" in result.out
    assert all(result.out.count(f"ok    {subject} ") == 2 for subject in TRIAL)
    assert not Path("outputs").exists()


def test_quantised_weights_are_checked_if_the_sweep_has_them(cli):
    result = cli("doctor", "~local", "device=cpu", "wandb.mode=disabled", "model.quantization=4bit")
    assert result.code == 0, result.out
    assert "in float32 with 4bit weights on cpu" in result.out
    assert "ok    weights " in result.out


def test_wrong_numbers_and_a_bad_folder_each_fail_and_stop_no_other_check(cli, monkeypatch):
    Path("taken").touch()
    monkeypatch.setattr(Knockout, "weights", lambda self, layer, weights, block: weights)
    monkeypatch.setattr(Reweight, "weights", lambda *_: 1 / 0)
    result = cli("doctor", "~local", "device=cpu", "wandb.mode=disabled", "cache_dir=taken/below")
    assert result.code == 1
    failed = [line.split()[1] for line in result.out.splitlines() if line.startswith("fail")]
    assert failed == ["cache_dir", "knockout", "gradient"]
    assert "ok    probe" in result.out


def test_the_tiny_model_runs_across_every_gpu(monkeypatch):
    monkeypatch.setattr("anchoring.doctor.hardware.check_gpus", lambda required: [])
    with simulated_gpus(3):
        findings = list(check_hardware("cuda", ["float32"]))
    assert findings[0].text == "in float32 on sim:0, sim:1, sim:2"
    assert levels(findings[1:]) == dict.fromkeys(TRIAL, "ok"), findings


@pytest.mark.parametrize(
    ("says", "cuda", "advice"),
    [
        (
            "NVIDIA A100, 535.104.05, 8.0",
            "13.0",
            f"needs driver 580, not 535: {INSTALL}cu126`",
        ),
        (
            "Tesla V100, 580.65.06, 7.0",
            "13.0",
            f"leaves out the Tesla V100: {INSTALL}cu126`",
        ),
        ("NVIDIA H100, 580.65.06, 9.0", None, f"without CUDA: {INSTALL}cu130`"),
        (
            "NVIDIA B200, 580.65.06, 10.0",
            "12.6",
            f"too old for the NVIDIA B200: {INSTALL}cu130`",
        ),
        ("NVIDIA B200, 570.86.10, 10.0", "13.0", "have the NVIDIA driver updated to 580"),
        ("NVIDIA A100, 515.65.01, 8.0", "12.6", "have the NVIDIA driver updated to 580"),
        ("NVIDIA H100, 580.65.06, 9.0", "13.0", "cannot open the NVIDIA H100: check CUDA_VISIBLE_DEVICES"),
    ],
)
def test_an_unusable_gpu_is_explained_by_the_doctor_and_by_a_job(machine, caplog, says, cuda, advice):
    machine(says, cuda)
    (finding,) = check_gpus(required=False)
    assert finding.level == "fail"
    assert advice in finding.text
    assert resolve_device("auto").type == "cpu"
    assert "NO USABLE GPU" in caplog.text
    assert advice in caplog.text


def test_a_broken_driver_fails_and_a_machine_without_gpus_only_if_one_is_needed(machine, caplog):
    machine("Driver/library version mismatch", code=18)
    assert "version mismatch" in next(check_gpus(required=False)).text
    machine("No devices were found", code=6)
    assert [next(check_gpus(required=required)).level for required in (False, True)] == ["warn", "fail"]
    resolve_device("auto")
    assert not caplog.text


def test_a_package_that_is_too_old_is_named(monkeypatch):
    needed = ["numpy>=1", "torch>=99", "absent-package", "other; extra == 'dev'"]
    monkeypatch.setattr(checks.metadata, "requires", lambda name: needed)
    (finding,) = checks.check_versions()
    assert finding.level == "fail"
    assert finding.text.endswith("`pip install 'torch>=99' 'absent-package'`.")


class WhoAmI(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response({"Bearer good": 200, "Bearer bad": 401}.get(self.headers["Authorization"], 503))
        self.end_headers()
        self.wfile.write(json.dumps({"name": "ada"}).encode())

    def log_message(self, *_):
        pass


def test_the_hub_login(monkeypatch, tmp_path):
    found = []
    with HTTPServer(("127.0.0.1", 0), WhoAmI) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no token"))
        for token in ("good", "bad", "busy", ""):
            monkeypatch.setenv("HF_TOKEN", token)
            found += check_hub()
        server.shutdown()
    assert [finding.level for finding in found] == ["ok", "fail", "warn", "warn"]
    assert all(
        part in one.text for one, part in zip(found, ("ada", "refused", "503", "Not logged"), strict=True)
    )


def test_a_wandb_login_is_needed_only_online(monkeypatch, tmp_path):
    import wandb

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    wandb.teardown()
    assert levels(check_wandb(WandbConfig(mode="offline"))) == {"W&B": "warn"}
    with pytest.raises(UserError, match="wandb login"):
        list(check_wandb(WandbConfig(mode="online")))
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    assert levels(check_wandb(WandbConfig(mode="online"))) == {"W&B": "ok"}
    wandb.teardown()
