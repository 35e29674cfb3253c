"""A Podman of the tests' own, and images made from this machine's programs, so none is pulled."""

import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy
import pytest

PROGRAMS = "bash sh cat chmod cp env grep head ls mkdir rm setsid sleep tail touch"
UNNEEDED = "site-packages dist-packages test tests config-* idlelib ensurepip lib2to3 *.opt-?.pyc"


_PODMAN = shutil.which("podman") if sys.platform == "linux" else None


@contextmanager
def _on_path(scripts):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name, script in scripts.items():
            Path(folder, name).write_text(f"#!/bin/sh\n{script}\n")
            Path(folder, name).chmod(0o755)
        patch.setenv("PATH", folder, prepend=os.pathsep)
        yield


def no_engines():
    """Keeps the machine's own engines from every test, so each runs as it would without them."""
    refuse = "echo 'This test has not set up an engine.' >&2; exit 1"
    return _on_path({"podman": refuse, "docker": refuse})


@contextmanager
def _private_podman():
    """With a store of its own, and no connection to a service."""
    if not _PODMAN:
        pytest.skip("needs Podman on Linux")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as store:
        command = [_PODMAN, "--remote=false", f"--root={store}/root", f"--runroot={store}/run"]
        script = f'unset CONTAINER_HOST CONTAINER_CONNECTION; exec {shlex.join(command)} "$@"'
        with _on_path({"podman": script}):
            yield


def podman(*arguments):
    return subprocess.run(["podman", *arguments], capture_output=True, text=True, check=True).stdout


def containers(image):
    """The names of the containers that were made from an image, or from one built on it."""
    return podman("ps", "--all", "--format={{.Names}}", _mark(image)).split()


@contextmanager
def local_image(python=False):
    with _private_podman(), _image(python) as image:
        yield image


@contextmanager
def _image(python):
    image = f"localhost/evolog-test:{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        _fill(root, python)
        subprocess.run(["tar", "-C", root, "-cf", f"{folder}/root.tar", "."], check=True)
        changes = [f"--change=LABEL evolog.test={image}", "--change=ENV PATH=/bin"]
        try:
            podman("import", *changes, f"{folder}/root.tar", image)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"Podman does not work here: {error.stderr}")
    try:
        limits = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096", "--memory=64m"]
        try:
            podman("run", "--rm", "--network=none", *limits, image, "bash", "-c", ":")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"Podman cannot start a container here: {error.stderr}")
        yield image
    finally:
        podman("rmi", "--force", "--ignore", *podman("images", "--quiet", _mark(image)).split())


def _mark(image):
    return f"--filter=label=evolog.test={image}"


def _fill(root, python):
    for name in ("bin", "etc", "tmp"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/bash\nagent:x:7:7::/tmp:/bin/bash\n")
    programs = [shutil.which(name) for name in PROGRAMS.split()]
    for program in programs:
        shutil.copy(program, root / "bin")
    if python:
        library = Path(sysconfig.get_path("stdlib"))
        copy = root / "lib" / library.name
        unneeded = shutil.ignore_patterns(*UNNEEDED.split())
        shutil.copytree(library, copy, ignore=unneeded)
        for package in Path(numpy.__file__).parents[1].glob("numpy*"):
            shutil.copytree(package, copy / package.name, ignore=unneeded)
        shutil.copy(os.path.realpath(sys.executable), root / "bin/python3")
        programs += [os.path.realpath(sys.executable), *library.glob("lib-dynload/*.so")]
        programs += Path(numpy.__file__).parent.rglob("*.so")
        (root / "usr").mkdir()
        (root / "usr/lib").symlink_to("../lib")
        (root / "bin/pyvenv.cfg").write_text("home = /usr/bin\n")
    needed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for name, path in set(re.findall(r"^\t(?:(\S+) => )?(/\S+) \(", needed, re.MULTILINE)):
        if "numpy" in path:
            continue
        target = root / "lib" / name if name else root / path[1:]  # The loader keeps its place.
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
