"""`make install`, `make uninstall`, the installed units and the tarball's contents."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, SOURCE, Daemon
from protocol import user

NOT_DISTRIBUTED = (".ci/", ".gitignore")
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def outside_make():
    return {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MFLAGS")}


def make(*arguments):
    return run("make", "-s", "--no-print-directory", "-C", BUILD, *arguments, env=outside_make()).stdout


def files_under(folder):
    return {
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or path.is_file()
    }


class Installation:
    def __init__(self, root):
        self.root = root
        make("install", f"DESTDIR={root}")
        names = ("bindir", "docdir", "systemdsystemunitdir", "systemduserunitdir", "sysusersdir")
        values = make("--eval", "show: ; @echo " + " ".join(f"$({name})" for name in names), "show").split()
        self.bin, self.docs, self.system_units, self.user_units, self.sysusers = (
            root / value.lstrip("/") for value in values
        )


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("installed"))
    yield installation
    make("uninstall", f"DESTDIR={installation.root}")
    assert files_under(installation.root) == set()


def test_with_no_model_set_it_serves_the_demo_and_says_so(installed):
    example = installed.docs / "dgemmad.conf.example"
    with Daemon("--config", example, model=None, program=installed.bin / "dgemmad") as daemon:
        client = daemon.connect()
        text = client.call("generate", messages=user("Count from 7 to 9"), seed=1)["text"]
        assert re.findall(r"\d+", text) == ["7", "8", "9"]
        client.call("reload")
        assert client.call("status")["model_file"].startswith(str(installed.root.resolve()))
        assert "no model is set" in daemon.log and "dgemma pull" in daemon.log


@needs_systemd
@pytest.mark.parametrize("scope", ["system", "user"])
def test_systemd_finds_no_fault_in_the_units(installed, tmp_path, scope):
    # The programs must exist where the units say.
    bindir = f"/{installed.bin.relative_to(installed.root)}/"
    units = []
    for unit in (installed.system_units if scope == "system" else installed.user_units).iterdir():
        units.append(tmp_path / unit.name)
        units[-1].write_text(unit.read_text().replace(bindir, f"{installed.bin}/"))
    assert {"dgemmad.service", "dgemmad.socket"} <= {unit.name for unit in units}
    environment = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    result = run("systemd-analyze", f"--{scope}", "--man=no", "verify", *units, env=environment)
    assert "dgemma" not in result.stdout + result.stderr


@needs_systemd
def test_the_system_unit_is_confined_but_leaves_drivers_room(installed):
    unit = installed.system_units / "dgemmad.service"
    report = run("systemd-analyze", "security", "--offline=true", "--threshold=25", "--json=short", unit)
    holds = {check["json_field"]: check["set"] for check in json.loads(report.stdout)}
    assert holds["PrivateNetwork"] and holds["RestrictAddressFamilies_AF_INET_INET6"]
    assert not holds["PrivateDevices"] and not holds["MemoryDenyWriteExecute"] and not holds["PrivateUsers"]


def test_a_failed_start_is_retried_without_end(installed):
    for units in (installed.system_units, installed.user_units):
        lines = (units / "dgemmad.service").read_text().splitlines()
        assert {"Restart=on-failure", "StartLimitIntervalSec=0"} <= set(lines)
        (final,) = [line for line in lines if line.startswith("RestartPreventExitStatus=")]
        assert "1" not in final.partition("=")[2].split()


def test_the_templates_chain_each_gpu_to_haproxy(installed):
    for units in (installed.system_units, installed.user_units):
        daemon, listener, gateway = (
            (units / name).read_text().replace("%i", "1")
            for name in ("dgemmad@.service", "dgemmad@.socket", "dgemma-http@.service")
        )
        assert "/dgemmad --device vulkan:1\n" in daemon and "Requires=dgemmad@1.socket" in daemon
        socket, address = re.search(r"--socket (\S+) --listen (\S+)", gateway).groups()
        assert f"ListenStream={socket}\n" in listener and socket.endswith("-1")
        assert f"server gpu1 {address}\n" in (installed.docs / "haproxy.cfg").read_text()


@needs_systemd
def test_the_services_user_may_open_gpus(installed, tmp_path):
    (tmp_path / "etc").mkdir()
    plan = run(
        "systemd-sysusers", "--dry-run", f"--root={tmp_path}", installed.sysusers / "dgemma.conf"
    ).stderr
    assert set(re.findall(r"Creating group '?(\w+)", plan)) == {"dgemma", "render", "video"}


def test_the_package_is_built_with_every_library_in_the_table():
    rows = re.findall(r"^DG_LIBRARY\((.*)\)$", (SOURCE / "configure.ac").read_text(), re.M)
    table = [re.findall(r"\[([^][,]+)\]", row) for row in rows]
    assert table and {len(row) for row in table} == {7}
    control = set(re.split(r"[\s,]+", (SOURCE / "debian/control").read_text()))
    assert {package for row in table for package in row[3].split()} - control == set()


@pytest.mark.parametrize(
    ("manager", "advice"),
    [
        ("dnf", "dnf install vulkan-headers vulkan-loader-devel"),
        ("pacman", "pacman -S vulkan-headers vulkan-icd-loader"),
    ],
)
def test_quickstart_misses_a_header_that_is_packed_apart_but_takes_msgpack_3(tmp_path, manager, advice):
    """The machine has every module, msgpack as Fedora's 3.1, and every header but Vulkan's."""
    programs = dict.fromkeys(
        ["make", "awk", "cmp", "autoreconf", "automake", "libtoolize", "glslc", manager], ""
    )
    programs["cc"] = 'case "$*" in *vulkan.h*) exit 1; esac'
    programs["pkg-config"] = 'case "$2" in msgpack-c* | *"msgpack >= "[4-9]*) exit 1; esac'
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    for name in ("bash", "dirname", "mkdir", "nproc", "sed"):
        (tmp_path / name).symlink_to(shutil.which(name))
    for name in ("quickstart", "configure.ac"):
        shutil.copy(SOURCE / name, tmp_path)
    result = subprocess.run([tmp_path / "quickstart"], env={"PATH": tmp_path}, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.endswith(f"again: {advice}\n")


def test_every_package_has_the_programs_version():
    version = run(BUILD / "dgemmad", "--version").stdout.split()[1]
    assert (SOURCE / "debian/changelog").read_text().startswith(f"dgemma ({version}) ")
    assert json.loads((SOURCE / "client/vscode/package.json").read_text())["version"] == version
    assert re.search(r"^## (\d.*)", (SOURCE / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version


@pytest.mark.slow
def test_the_binary_tarball_runs_from_any_folder_on_its_own_libraries(tmp_path):
    if "define HAVE_MATRIX_SHADERS" not in (BUILD / "config.h").read_text():
        pytest.skip("needs a glslc that knows cooperative matrices")
    if not shutil.which("patchelf") or not shutil.which("dpkg-query"):
        pytest.skip("needs patchelf and dpkg")
    tarball = run(SOURCE / "scripts/make-tarball", BUILD, env=outside_make()).stdout.strip()
    folder = tmp_path / "any folder"
    folder.mkdir()
    run("tar", "-C", folder, "--strip-components=1", "-xf", tarball)
    os.unlink(tarball)
    with Daemon(model=None, device="cpu", program=folder / "bin/dgemmad") as daemon:
        answer = run(
            folder / "bin/dgemma", "--seed", 1, "Count from 7 to 9", env=daemon.environment, input=""
        )
        assert re.findall(r"\d+", answer.stdout) == ["7", "8", "9"]
    for program in (folder / "bin").iterdir():
        assert "libmsgpack" in (libraries := run("ldd", program).stdout) and "not found" not in libraries
        assert not re.search(r"lib(msgpack|jansson|curl|nettle|vulkan)\S* => /(usr/)?lib", libraries)


def test_the_tarball_holds_every_tracked_file_and_the_matrix_shaders(tmp_path):
    if not (SOURCE / ".git").exists():
        pytest.skip("needs a git checkout")
    if "define HAVE_MATRIX_SHADERS" not in (BUILD / "config.h").read_text():
        pytest.skip("needs a glslc that knows cooperative matrices")
    if not shutil.which("lowdown"):
        pytest.skip("needs lowdown")
    folder = tmp_path / "dist"
    make("distdir", f"distdir={folder}")
    tracked = run("git", "-c", "safe.directory=*", "-C", SOURCE, "ls-files").stdout.splitlines()
    distributed = files_under(folder)
    assert {name for name in tracked if not name.startswith(NOT_DISTRIBUTED)} - distributed == set()
    assert not [name for name in distributed if "__pycache__" in name]
    assert "gpu/shaders/prebuilt/matmul/matmul_direct.spv" in distributed
    run("sha256sum", "-c", "gpu/shaders/prebuilt/sources.sha256", cwd=folder)
