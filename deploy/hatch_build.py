"""Builds the Go programs into the wheel, for pip and for `make wheel` alike."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ("head", "worker")
LICENCE = re.compile(r"licen[sc]e|copying|notice", re.IGNORECASE)
OR_A_WHEEL = "or install a wheel that `make wheel` has built on another machine"


def version() -> str:
    given = os.environ.get("CALLBOARD_VERSION")
    return given or subprocess.check_output(["sh", ROOT / "deploy/version.sh"], text=True).strip()


def go(*arguments: str) -> str:
    # Without a C compiler Go would leave NVML out silently, and the worker would find no GPU.
    env = {"CGO_ENABLED": "1"} | dict(os.environ)
    done = subprocess.run(["go", *arguments], cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"`go {arguments[0]}` has failed, as it says above; mend that, {OR_A_WHEEL}")
    return done.stdout.strip()


def check_tools() -> None:
    if not shutil.which("go"):
        needed = re.findall(r"^go (\d+\.\d+)", (ROOT / "go.mod").read_text(), re.MULTILINE)[0]
        raise SystemExit(
            f"Callboard's source needs Go {needed} on PATH; install it from https://go.dev/dl/, {OR_A_WHEEL}"
        )
    if go("env", "CGO_ENABLED") == "1" and not shutil.which(compiler := shlex.split(go("env", "CC"))[0]):
        raise SystemExit(
            f"Callboard's source needs a C compiler ({compiler}) to find GPUs; "
            f"install it, or set CGO_ENABLED=0 to do without GPUs, {OR_A_WHEEL}"
        )


def platform_tag(programs: list[Path]) -> str:
    """Names the glibc that the programs need, so that pip refuses an older system."""
    platform = re.sub(r"\W", "_", sysconfig.get_platform())
    needed = [int(minor) for program in programs for minor in re.findall(rb"\0GLIBC_2\.(\d+)", program.read_bytes())]
    return platform.replace("linux", f"manylinux_2_{max(17, *needed)}") if needed else platform


def licences() -> dict[str, str]:
    """The programs hold their dependencies, whose licences must go with them."""
    template = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}"
    modules = {f"go {go('env', 'GOROOT')}", *go("list", "-deps", "-f", template, "./cmd/...").splitlines()}
    return {
        str(file): f"licenses/{module}/{file.name}"
        for module, _, folder in (line.partition(" ") for line in sorted(modules) if line)
        for file in Path(folder).iterdir()
        if LICENCE.match(file.name) and file.is_file()
    }


class Programs(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        built, release = Path(self._scratch.name), self.metadata.version
        if version != "editable":
            source = (ROOT / "python/callboard/_version.py").read_text()
            (built / "_version.py").write_text(re.sub(r'RELEASE = ".*"', f'RELEASE = "{release}"', source))
            build_data["force_include"][str(built / "_version.py")] = "callboard/_version.py"
        if self.config.get("go-is-optional") and not shutil.which("go"):
            return
        check_tools()
        flags = shlex.split(os.environ.get("CALLBOARD_GOFLAGS", "-trimpath"))
        stamp = f"-ldflags=-s -X {go('list', '-m')}/internal/base/wire.stamp={release}"
        go("build", *flags, "-buildvcs=false", stamp, "-o", f"{built}/", *(f"./cmd/{name}" for name in PROGRAMS))

        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag([built / name for name in PROGRAMS])}"
        build_data["shared_scripts"] = {str(built / name): f"callboard-{name}" for name in PROGRAMS}
        build_data["extra_metadata"] = licences()
