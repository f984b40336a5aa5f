import pytest
import wootz.core as mx

CPU_TARGETS = mx.cpu_targets()


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "gpu"], default="cpu")
    parser.addoption("--huge", action="store_true", help="run the `huge` tests on the CPU too")
    parser.addoption("--no-memory-cache", action="store_true", help="for memory checkers")


def pytest_configure(config):
    mx.set_default_device(getattr(mx, config.getoption("device")))
    config.addinivalue_line("markers", "each_target: on the CPU, runs on each instruction set")
    config.addinivalue_line("markers", "cpu: tests the CPU back end alone")
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "huge: takes tens of gigabytes, and minutes on a few cores")
    if config.getoption("no_memory_cache"):
        mx.set_cache_limit(0)


def pytest_collection_modifyitems(config, items):
    unwanted = {"gpu"} if config.getoption("device") == "cpu" else {"cpu"}
    if "gpu" in unwanted and not config.getoption("huge"):
        unwanted.add("huge")

    def is_wanted(item):
        return unwanted.isdisjoint(marker.name for marker in item.iter_markers())

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("each_target") and mx.default_device() == mx.cpu:
        metafunc.parametrize("cpu_target", CPU_TARGETS, indirect=True)
    if "gemm" in metafunc.fixturenames and mx.default_device() == mx.gpu:
        metafunc.parametrize("gemm", ["own", "portable"], indirect=True)


@pytest.fixture(autouse=True)
def cpu_target(request):
    mx.set_cpu_target(getattr(request, "param", CPU_TARGETS[0]))


@pytest.fixture
def gemm(request, monkeypatch):
    """On the GPU, forces each of our own GEMMs in turn."""
    monkeypatch.setenv("WOOTZ_GEMM", getattr(request, "param", ""))
