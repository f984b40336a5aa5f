"""Jobs of several ranks on this host. The checks that each rank makes are in `ranks/`."""

import os
import pathlib
import re
import shutil
import subprocess
import sys

import pytest
import wootz.core as mx
from support import on_gpu, run_python

TESTS = pathlib.Path(__file__).parent
MODULES = ["values", "order", "messages", "layers", "language_models"]
# For Open MPI 4 and 5 and for MPICH: any number of ranks, as any user, through shared memory only.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "NCCL_SOCKET_IFNAME": "lo",
    "OPENBLAS_NUM_THREADS": "1",
}


def run(*arguments, ranks=None, **environment):
    command = [sys.executable, *arguments]
    if ranks:
        assert shutil.which("mpirun"), "these tests need mpirun: apt install openmpi-bin"
        command = ["mpirun", "-n", str(ranks), *command]
    path = os.pathsep.join([str(TESTS), *sys.path])
    settings = os.environ | SETTINGS | {"PYTHONPATH": path} | environment
    with subprocess.Popen(
        command, env=settings, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            output, errors = job.communicate(timeout=240)
        except subprocess.TimeoutExpired:
            # Unlike a kill, this has mpirun end its ranks.
            job.terminate()
            pytest.fail(f"the job hangs: {job.communicate()}")
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


def assert_checks_pass(modules, ranks, backend):
    device = "gpu" if on_gpu() else "cpu"
    job = run(
        "-m", "ranks.job", device, backend, *(f"ranks.{each}" for each in modules), ranks=ranks
    )
    assert job.returncode == 0, job.stderr
    sources = "".join((TESTS / "ranks" / f"{each}.py").read_text() for each in modules)
    assert job.stdout.split() == re.findall(r"^def (check_\w+)", sources, re.MULTILINE)


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_job(ranks):
    assert_checks_pass(MODULES, ranks, "any")


@pytest.mark.cpu
def test_ranks_that_are_no_power_of_two():
    assert_checks_pass(["values"], 3, "mpi")


@pytest.mark.gpu
def test_nccl_with_one_rank():
    assert_checks_pass(["values"], None, "nccl")


@pytest.mark.gpu
def test_one_rank_calls_nccl():
    program = """
import wootz.core as mx
mx.distributed.init(True, "nccl")
ops = [getattr(mx.distributed, name) for name in ["all_sum", "sum_scatter", "all_max"]]
for kernel in mx.planned_kernels([op(mx.ones(4)) for op in ops], source=True):
    if "Calls NCCL" in kernel.source: print(kernel.kind)
"""
    assert run("-c", program).stdout.split() == [
        "all_sum",
        "sum_scatter",
        "all_to_all",
        "all_gather",
    ]


START = """
import os, sys, wootz.core as mx
dist = mx.distributed
rank = dist.init().rank()
mx.eval(dist.all_sum(1))
"""


@pytest.mark.parametrize(
    ("end", "wait", "message"),
    [
        ("os.kill(os.getpid(), 9)", "dist.all_sum(1)", "signal 9|Killed"),
        ("1 / 0", "dist.all_sum(1)", "ZeroDivisionError"),
        ("sys.exit()", "dist.all_sum(mx.ones(1 << 20))", "rank 1 (has )?exited"),
        ("sys.exit()", "dist.recv(4, mx.int8, 1)", "recv of int8 .* rank 1 has exited"),
        ("sys.exit()", "dist.send(mx.ones(1 << 20), 1)", "rank 1 exited without receiving"),
        ("mx.eval(dist.send(1.0, 0))", "dist.recv((), mx.int32, 1)", "rank 1 is at another"),
    ],
)
def test_a_rank_that_dies_or_leaves_ends_the_job(end, wait, message):
    ranks = 4 if "kill" in end else 2
    job = run("-c", f"{START}if rank == 1: {end}\nelse: mx.eval({wait})", ranks=ranks)
    assert job.returncode != 0
    assert re.search(message, job.stdout + job.stderr), job.stderr


@pytest.mark.cpu
def test_ranks_share_the_cores_and_children_are_no_ranks():
    program = f"""{START}
if os.fork() == 0:
    try: mx.eval(dist.all_sum(1))
    except RuntimeError as error: sys.exit(0 if "forked child" in str(error) else 1)
    sys.exit(1)
assert os.wait()[1] == 0
threads = dist.all_max(mx.device_info()["threads"]).item()
if rank == 0: print(threads)
"""
    job = run("-c", program, ranks=2, CUDA_VISIBLE_DEVICES="")
    assert job.returncode == 0, job.stderr
    if "WOOTZ_NUM_THREADS" not in os.environ:
        assert int(job.stdout) == max(1, mx.device_info(mx.cpu)["threads"] // 2)


def test_one_process_loads_no_library():
    program = f"""{START}
x = mx.arange(3)
ops = [dist.all_sum, dist.all_min, dist.all_max, dist.all_gather, dist.sum_scatter]
print(all(op(x).tolist() == [0, 1, 2] for op in ops), dist.init().split(3).size())
print(any(name in open("/proc/self/maps").read() for name in ["libmpi", "libnccl"]))
"""
    assert run_python("-c", program).split() == ["True", "1", "False"]


def test_backends_that_there_are_not():
    assert mx.distributed.init(backend="ring").size() == 1
    assert not mx.distributed.is_available("ring")
    with pytest.raises(RuntimeError, match="no 'ring'"):
        mx.distributed.init(True, "ring")
    with pytest.raises(ValueError, match="got 'gloo'"):
        mx.distributed.init(backend="gloo")


@pytest.mark.cpu
def test_a_job_that_cannot_communicate_does_not_go_on_alone():
    job = run("-c", START, PMIX_RANK="0", SLURM_STEP_NUM_TASKS="2")
    assert "RuntimeError: distributed needs the mpirun of Open MPI or of MPICH" in job.stderr
    # MPICH is missing, or else it finds no launcher.
    job = run("-c", START, PMI_SIZE="2")
    assert re.search("RuntimeError: .*(not found: .*apt install|library sees 1)", job.stderr)


@pytest.mark.cpu
def test_gpu_kernels_compile():
    program = f"""{START}
x = mx.ones(8, mx.bfloat16)
for architecture in ["sm_80", "sm_90a"]:
    assert rank or mx.precompile(dist.all_max(dist.all_sum(x)), architecture=architecture) > 0
"""
    job = run("-c", program, ranks=2)
    assert job.returncode == 0, job.stderr
