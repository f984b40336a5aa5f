import pytest
import wootz.core as mx

CPU_TARGETS = mx.cpu_targets()


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "gpu"], default="cpu")


def pytest_configure(config):
    mx.set_default_device(getattr(mx, config.getoption("device")))
    config.addinivalue_line("markers", "each_target: on the CPU, runs on each instruction set")
    config.addinivalue_line("markers", "cpu: tests the CPU back end alone")
    config.addinivalue_line("markers", "gpu: needs a GPU")


def pytest_collection_modifyitems(config, items):
    other = "gpu" if config.getoption("device") == "cpu" else "cpu"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]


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
