"""dgemma doctor, with stand-ins for systemctl and for the list of devices."""

import contextlib
import json
import shutil

import pytest

from account import Account
from harness import BUILD, DEMO_MODEL, TINY_MODEL
from manager import Manager

GPU = {"device": "vulkan:0", "name": "Card", "kind": "discrete", "tiers": ["portable"], "auto": True}


@pytest.fixture
def user():
    with contextlib.closing(Account("dgemma")) as account:
        shutil.copy(BUILD / "dgemmad", account.bin / "real")
        account.write("model/demo.gguf", DEMO_MODEL.read_bytes())
        account.environment["DGEMMA_DEVICE"] = "reference"
        account.write(account.config, "")
        set_devices(account, GPU)
        yield account


def set_devices(user, *devices, **machine):
    listing = json.dumps([*devices, {"device": "cpu"} | machine], indent=1)
    script = f"#!/bin/sh\n[ $1 = --devices ] || exec real \"$@\"\necho '{listing}'\n"
    user.write("bin/dgemmad", script, 0o755)


def findings(user, *arguments, status=1, **options):
    """The last of each check, as one string."""
    rows = json.loads(user.run("doctor", "--json", *arguments, status=status, **options).stdout)
    assert all((row["verdict"] == "ok") == (row["fix"] is None) for row in rows)
    assert not list(user.home.glob("dgemma-*")), "the private daemon's folder is left"
    return {row["check"]: "{verdict}: {finding}; {fix}".format(**row) for row in rows}


def test_a_working_daemon(user, daemon):
    found = findings(user, "--socket", daemon.socket, status=0, as_root=True)
    assert found["results"].startswith("ok: the demo model counts right")
    assert found["tier"].startswith("warn: portable only")
    assert found["socket"].startswith("warn: the daemon is on the processor")
    assert found["model"].startswith(f"ok: the daemon serves {TINY_MODEL}")
    assert found["memory"].startswith("ok: the daemon holds")


def test_a_fresh_machine(user):
    set_devices(user, GPU | {"auto": False, "lacking": "16-bit storage"})
    text = user.run("doctor", status=1, DGEMMA_VRAM="1G").stdout
    assert "systemctl" not in text, "it has no units"
    for line in ("lacks 16-bit storage", "no usable GPU", "FAIL  socket   no daemon", "fix: dgemma pull"):
        assert line in text
    assert "warn  memory   Q4_K_M will not load: not enough memory" in text and "smaller quant" not in text


def test_a_split_model_that_is_incomplete_and_then_damaged(user):
    user.write(user.config, "vram = 512M\nmodel = 'm-00001-of-00002.gguf' # mine\n")
    user.write(user.config.with_name("m-00001-of-00002.gguf"), b"GGUF" * 256)
    assert "m-00002-of-00002.gguf: No such file" in findings(user, "--demo", "none")["model"]
    user.write(user.config.with_name("m-00002-of-00002.gguf"), b"GGUF" * 512)
    found = findings(user)
    assert "m-00001-of-00002.gguf, 3.0 KiB" in found["model"]
    assert found["memory"].startswith("fail: the model will not load")


def test_the_plan_is_the_daemons_own(user):
    model = user.write("tiny.gguf", TINY_MODEL.read_bytes())
    user.write(user.config, f"model = {model}\n")
    assert findings(user, "--demo", "none")["memory"].startswith("ok: the model runs on the CPU")
    found = findings(user, "--demo", "none", DGEMMA_VRAM="1K")["memory"]
    assert found.startswith("fail: the model will not load") and found.endswith(
        "raise `vram`, or leave it out"
    )


def test_a_daemon_that_cannot_load_fails(user):
    with Manager() as manager:
        manager.start("--model", TINY_MODEL, "--vram", "1K")
        manager.hear_until("READY=1")
        found = findings(user, "--socket", manager.path, "--demo", "none", as_root=True)
    assert found["model"].startswith(f"fail: the daemon cannot load {TINY_MODEL}: not enough memory")


def test_wsl_is_not_told_to_install_a_driver(user):
    set_devices(user, wsl=True)
    found = findings(user, "--demo", "none")["device"]
    assert "this is WSL" in found and ".wslconfig" in found and "install" not in found


def test_a_missing_driver_is_named_even_beside_a_working_gpu(user):
    set_devices(user, GPU, missing_driver="install nvidia-utils")
    assert findings(user, "--demo", "none")["device"].endswith("GPUs; install nvidia-utils")


def test_services_for_each_gpu_count_as_started(user):
    script = 'case "$1 $4" in --user*@*) echo ActiveState=active ;; *) echo ActiveState=inactive ;; esac'
    user.write("bin/systemctl", f"#!/bin/sh\n{script}\n", 0o755)
    found = findings(user, "--demo", "none")
    assert found["service"].startswith("ok: the user's dgemmad@*.socket is active")
    assert "name one GPU's socket" in found["socket"]


def test_wrong_results_fail(user):
    wrong = user.write("wrong.gguf", TINY_MODEL.read_bytes())
    assert findings(user, "--demo", wrong)["results"].startswith("fail: 'Count from 7 to 12' gave")


def test_faults_in_the_config_the_units_and_the_permissions(user):
    user.write(user.config, "\nvram = lots\n")
    user.write("socket", "", 0o000)
    script = "#!/bin/sh\n[ $1 = --user ] && echo ActiveState=$STATE || echo LoadState=not-found\n"
    user.write("bin/systemctl", script, 0o755)
    found = findings(user, STATE="failed")
    assert "dgemmad.conf:2: vram must be" in found["results"]
    assert found["groups"].startswith(f"fail: you may not open {user.home}/socket")
    assert found["service"].startswith("fail")
    assert "journalctl --user" in found["service"]
    assert findings(user, STATE="active")["service"].startswith("ok")
    assert findings(user, STATE="activating\tSubState=auto-restart")["service"].startswith("fail")
    assert "not started" in findings(user, STATE="inactive")["service"]
