"""Unpacks AArch64 builds of the dependencies, on Debian 12 and without root: fetch.py FOLDER"""

import asyncio
import os
import pathlib
import subprocess
import sys
import tempfile

import rattler

DEBIAN = "libstdc++-12-dev libzip-dev libxxhash-dev libopenblas0-pthread libdlpack-dev"
DEBIAN += " nlohmann-json3-dev doctest-dev"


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
    root = pathlib.Path(folder).resolve()
    for link in list(root.rglob("*")):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))


async def install(pins, platform, folder):
    glibc = rattler.GenericVirtualPackage(
        rattler.PackageName("__glibc"), rattler.Version("2.36"), rattler.BuildString("0")
    )
    specs = [f"{package} =={version}" for package, version in pins.items()]
    records = await rattler.solve(
        ["conda-forge"], specs, platforms=[platform, "noarch"], virtual_packages=[glibc]
    )
    wanted = [record for record in records if record.name.normalized in pins]
    await rattler.install(wanted, folder, installed_packages=[], show_progress=False)


async def fetch_from_conda_forge(folder):
    await install({"libhwy": "1.3.0", "fmt": "12.1.0", "libgcc": "15.2.0"}, "linux-aarch64", folder)
    # Highway's vector code is in its headers, the same for every CPU, so they can be those
    # that Wootz is built with. The older library only detects the CPU, allocates and sorts.
    with tempfile.TemporaryDirectory() as newer:
        await install({"libhwy": "1.4.0"}, "linux-64", newer)
        for part in ["include/hwy", "lib/cmake/hwy/hwy-config-version.cmake"]:
            copy = ["cp", "-rT", "--remove-destination", f"{newer}/{part}", f"{folder}/{part}"]
            subprocess.run(copy, check=True)


if __name__ == "__main__":
    fetch_from_debian(sys.argv[1])
    asyncio.run(fetch_from_conda_forge(f"{sys.argv[1]}/opt"))
