"""Whatever is wrong with the cache of GPU kernels costs a recompile. These tests need no GPU."""

import concurrent.futures
import os
import stat

import pytest
import wootz.core as mx
from support import put, run_python

pytestmark = pytest.mark.cpu

PRECOMPILE = """
import wootz.core as mx
mx.precompile(mx.exp(mx.arange(100.0)), architecture="sm_80")
print(mx.counters().kernels_compiled)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compilations(*arrays):
    before = mx.counters().kernels_compiled
    assert mx.precompile(arrays or mx.exp(mx.arange(100.0)), architecture="sm_80") > 0
    return mx.counters().kernels_compiled - before


def replace(entry, make):
    entry.rename(entry.with_suffix(".moved"))
    make(entry)


def give_away(entry):
    if os.geteuid() != 0:
        pytest.skip("only root can make another user's file")
    os.chown(entry, 12345, 12345)


DAMAGE = {
    "corrupt": lambda entry: entry.write_bytes(entry.read_bytes()[:-1] + b"?"),
    "truncated": lambda entry: os.truncate(entry, 100),
    "empty": lambda entry: os.truncate(entry, 0),
    "enormous": lambda entry: os.truncate(entry, 1 << 40),
    "a pipe": lambda entry: replace(entry, os.mkfifo),
    "a link": lambda entry: replace(entry, lambda at: at.symlink_to(at.with_suffix(".moved"))),
    "open to others": lambda entry: entry.chmod(0o666),
    "another user's": give_away,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_is_replaced(damage, folder):
    assert compilations() == 1
    (entry,) = folder.iterdir()
    DAMAGE[damage](entry)
    assert [compilations(), compilations()] == [1, 0]


def test_an_entry_under_another_name_is_not_taken(folder):
    compilations(mx.arange(100.0) + 1)
    (other,) = folder.iterdir()
    compilations()
    (entry,) = set(folder.iterdir()) - {other}
    other.replace(entry)
    assert compilations() == 1


def test_it_is_private_whatever_the_umask(folder):
    previous = os.umask(0)
    try:
        compilations()
    finally:
        os.umask(previous)
    modes = [stat.S_IMODE(each.stat().st_mode) for each in [folder, *folder.iterdir()]]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("place", ["/dev/null/cache", "/proc/self"])
def test_a_folder_that_cannot_be_made_or_written(place, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", place)
    assert [compilations(), compilations()] == [1, 1]


def test_a_full_disk_leaves_no_part_of_an_entry(folder):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert run_python("-c", limit + PRECOMPILE) == "1\n"
    assert list(folder.iterdir()) == []


def test_eight_processes_write_at_once(folder):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        counts = set(pool.map(lambda _: run_python("-c", PRECOMPILE), range(8)))
    assert "1\n" in counts and counts <= {"0\n", "1\n"}
    assert len(list(folder.iterdir())) == 1 and compilations() == 0


def test_no_text_or_value_of_the_user_is_in_a_source(tmp_path):
    def program(text, labels, number):
        def function(**named):
            return mx.einsum(labels, named[text] * number)

        function.__name__ = text
        mx.save_safetensors(tmp_path / text, {text: put([[number] * 8] * 8)}, {text: text})
        arguments = mx.load(tmp_path / f"{text}.safetensors")
        mx.export_function(tmp_path / f"{text}.mlxfn", function, **arguments)
        imported = mx.import_function(tmp_path / f"{text}.mlxfn")
        return mx.compile(function)(**arguments), imported(**arguments)[0] + 1

    # Entries are found by their source, so another source would be compiled.
    assert compilations(*program("plain", "ij->i", 2.0)) > 0
    assert compilations(*program('"}\n#error "', "Zq->Z", 3.5)) == 0


def test_the_command_shows_and_clears_it(folder):
    assert run_python("-m", "wootz", "cache") == f"{folder} (0 kernels, 0.0 MB)\n"
    compilations()
    (folder / "notes.txt").touch()
    assert run_python("-m", "wootz", "cache", "show") == f"{folder} (1 kernel, 0.0 MB)\n"
    assert run_python("-m", "wootz", "cache", "clear").startswith("Removed 1 kernel,")
    assert [each.name for each in folder.iterdir()] == ["notes.txt"]
