"""Unpacks AArch64 builds of the dependencies, on Debian and without root: fetch.py FOLDER"""

import asyncio
import pathlib
import subprocess
import sys
import tempfile

import rattler

DEBIAN = "libstdc++6 libzip-dev libxxhash-dev libopenblas0-pthread libdlpack-dev"
DEBIAN += " nlohmann-json3-dev doctest-dev"
# Debian 12's are too old. These are the oldest that the code is meant to work with.
CONDA_FORGE = {"libhwy": "1.3.0", "fmt": "12.1.0"}


def fetch_from_debian(folder):
    with tempfile.TemporaryDirectory() as state:
        for name in ["lists", "archives"]:
            pathlib.Path(state, name, "partial").mkdir(parents=True)
        options = ["APT::Architecture=arm64", "APT::Architectures=arm64", "APT::Sandbox::User=root"]
        options += [f"Dir::State={state}", f"Dir::Cache={state}", "Dir::State::status=/dev/null"]
        apt = ["apt-get", "-qq", *(f"-o{each}" for each in [*options, "Debug::NoLocking=1"])]
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--no-install-recommends", *DEBIAN.split()]
        subprocess.run([*apt, *download], check=True)
        for package in pathlib.Path(state, "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


async def fetch_from_conda_forge(folder):
    specs = [f"{package} =={version}" for package, version in CONDA_FORGE.items()]
    glibc = rattler.GenericVirtualPackage(
        rattler.PackageName("__glibc"), rattler.Version("2.36"), rattler.BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"], specs, platforms=["linux-aarch64", "noarch"], virtual_packages=[glibc]
    )
    wanted = [record for record in records if record.name.normalized in CONDA_FORGE]
    await rattler.install(wanted, folder, installed_packages=[], show_progress=False)


if __name__ == "__main__":
    fetch_from_debian(sys.argv[1])
    asyncio.run(fetch_from_conda_forge(f"{sys.argv[1]}/opt"))
