"""Unpacks pinned conda-forge builds into a folder: fetch_dependencies.py FOLDER NAME..."""

import asyncio
import pathlib
import shutil
import subprocess
import sys

import rattler

PACKAGES = {
    "highway": {"libhwy": "1.4.0"},
    "fmt": {"fmt": "12.2.0"},
    "xxhash": {"xxhash": "0.8.3"},
    "dlpack": {"dlpack": "1.3"},
    "json": {"nlohmann_json": "3.12.0"},
    "libzip": {
        "libzip": "1.12.1",
        "libzlib": "1.3.2",
        "bzip2": "1.0.8",
        "openssl": "3.6.5",
        "patchelf": "0.17.2",
    },
    # libgcc is for its libquadmath, which libgfortran needs.
    "openblas": {"libopenblas": "0.3.34 pthreads*", "libgfortran5": "16.2.0", "libgcc": "16.2.0"},
    "doctest": {"doctest": "2.4.12"},
    "cuda-headers": {
        f"cuda-cudart-dev_{rattler.Subdir.current()}": "13.0.96",
        f"cuda-crt-dev_{rattler.Subdir.current()}": "13.0.88",
        f"cuda-cccl_{rattler.Subdir.current()}": "13.0.85",
        "cuda-nvrtc-dev": "13.0.88",
        "libcublas-dev": "13.1.0.3",
    },
    "cudnn-headers": {"libcudnn-dev": "9.12.0.46"},
    "nvtx-headers": {"cuda-nvtx-dev": "13.0.85"},
    "cufft-headers": {"libcufft-dev": "12.0.0.61"},
}


def hide_libcrypto(folder: pathlib.Path) -> None:
    """Renames libzip's OpenSSL, or a later `import ssl` would get it in place of the system's."""
    public, private = "libcrypto.so.3", "libzipcrypto.so.3"
    libzip = (folder / "lib" / "libzip.so").resolve()
    patched = folder / "lib" / "patched"
    for source, change, target in [
        (folder / "lib" / public, ["--set-soname", private], folder / "lib" / private),
        (libzip, ["--replace-needed", public, private], libzip),
    ]:
        # Not in place: the files are hard links into the package cache.
        subprocess.run([folder / "bin/patchelf", *change, "--output", patched, source], check=True)
        patched.replace(target)
    for pattern in ["libcrypto.so*", "libssl.so*"]:
        for library in (folder / "lib").glob(pattern):
            library.unlink()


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
    # rattler panics on the records of an earlier fetch into the same folder.
    shutil.rmtree(pathlib.Path(folder, "conda-meta"), ignore_errors=True)
    await rattler.install(wanted, folder, installed_packages=[], show_progress=False)
    if "libzip" in names:
        hide_libcrypto(pathlib.Path(folder))
    for library in pathlib.Path(folder, "lib").glob("libgcc_s.*"):
        library.unlink()


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], sys.argv[2:]))
