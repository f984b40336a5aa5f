"""Unpacks pinned conda-forge builds into a folder: fetch_dependencies.py FOLDER NAME..."""

import asyncio
import sys

import rattler

PACKAGES = {
    "highway": {"libhwy": "1.4.0"},
    "fmt": {"fmt": "12.2.0"},
    "xxhash": {"xxhash": "0.8.3"},
    "dlpack": {"dlpack": "1.3"},
    "doctest": {"doctest": "2.4.12"},
    "cuda-headers": {
        f"cuda-cudart-dev_{rattler.Subdir.current()}": "13.0.96",
        f"cuda-crt-dev_{rattler.Subdir.current()}": "13.0.88",
        f"cuda-cccl_{rattler.Subdir.current()}": "13.0.85",
        "cuda-nvrtc-dev": "13.0.88",
        "libcublas-dev": "13.1.0.3",
    },
    "cudnn-headers": {"libcudnn-dev": "9.12.0.46"},
    "cufft-headers": {"libcufft-dev": "12.0.0.61"},
}


async def fetch(folder: str, names: list[str]) -> None:
    pins = {package: version for name in names for package, version in PACKAGES[name].items()}
    records = await rattler.solve(
        ["conda-forge"],
        [f"{package} =={version}" for package, version in pins.items()],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    # Their own dependencies are the C++ runtime, which the compiler brings, and NVIDIA's
    # libraries, which are loaded at run time.
    wanted = [record for record in records if record.name.normalized in pins]
    await rattler.install(wanted, folder, installed_packages=[], show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], sys.argv[2:]))
