"""Life in a process: threads, signals, forks, imports, memory and the command."""

import ctypes
import json
import platform
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ENDLESS, assert_same, copier

import gpuvm

COMMAND = shutil.which("gpuvm", path=sysconfig.get_path("scripts")) or "gpuvm"


def python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_threads_share_a_script(tier):
    script = gpuvm.compile(
        "in x: i64[n]; param k: i64; out t: i64; parallel i in 0..n { t += k * x[i] }", tier=tier
    )
    x = np.arange(20_000)

    def work(k):
        return script(x=x[::2], k=k)["t"], gpuvm.eval(f"x * {k % 5}.0", {"x": [1.0]})[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == [(k * x[::2].sum(), k % 5) for k in range(200)]


@pytest.mark.parametrize("call", ["script()", "gpuvm.run_batch([(script, {})] * 2)"])
def test_ctrl_c_stops_an_endless_loop(tier, call):
    # The signal comes from a Python thread, which can run only if the GIL has been released.
    # A run that ignored it would outlast the wait for this process.
    code = f"""
        import os, signal, sys, threading, gpuvm
        signal.signal(signal.SIGINT, signal.default_int_handler)
        script = gpuvm.compile(sys.argv[1], tier="{tier}", timeout=100)
        script(step=1)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("stopped", script(step=1)["a"][0])
        """
    assert python(code, ENDLESS) == ["stopped", "1"]


def test_nothing_is_imported_or_started_unasked():
    code = """
        import sys, gpuvm
        print("numpy" in sys.modules, gpuvm.eval("x + 1", {"x": [1]})[0])
        print({"torch", "cupy", "jax", "pandas", "dask"} & set(sys.modules) == set())
        print("libcuda" in open("/proc/self/maps").read() if sys.platform == "linux" else False)
        """
    assert python(code) == ["False", "2", "True", "False"]


def test_a_forked_worker_runs_or_is_told_to_spawn(tier):
    code = f"""
        import multiprocessing, numpy as np, gpuvm
        def score(tier):
            script = gpuvm.compile('''extern fn f[m](x: f32) -> f32; out t: f32[m]
                parallel k in 0..m, i in 0..2000 {{ t[k] += f[k](1) }}''', tier=tier)
            try:
                return script(f=["x"] * 200)["t"][-1]
            except gpuvm.DeviceError as error:
                return "spawn" in str(error)
        print(score("{tier}"))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map_async(score, ["auto", "{tier}"]).get(40))
        """
    assert python(code) == ["2000.0", "2000.0", "2000.0" if tier == "cpu" else "True"]


def test_a_child_that_is_forked_while_threads_call_can_call_too():
    code = """
        import os, signal, threading, warnings, numpy as np, gpuvm
        warnings.simplefilter("ignore", DeprecationWarning)
        script = gpuvm.compile("in x: f32[n]; out t: f32; parallel i in 0..n { t += x[i] }")
        x = np.ones(1 << 10, "f4")
        def is_right(k):
            return script(x=x)["t"] == 1024 and gpuvm.eval(f"x + {k}", {"x": x})[0] == k + 1
        def call():
            while all(map(is_right, range(300))):
                pass
        for _ in range(3):
            threading.Thread(target=call, daemon=True).start()
        for k in range(100):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(0 if is_right(k) else 1)
            print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
        """
    assert python(code) == ["0"] * 100


def test_exit_while_the_interpreter_is_being_compiled(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUVM_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")
    code = """
        import time, numpy as np, gpuvm
        script = gpuvm.compile("inout x: f32[n]; parallel i in 0..n { x[i] += 1 }")
        print(np.asarray(script(x=gpuvm.DeviceArray(np.float32([1])))["x"])[0])
        time.sleep(0.3)
        """
    assert python(code) == ["2.0"]


def test_no_array_is_kept_and_any_order_of_dropping_works(programs):
    x = np.ones(3, np.float32)
    script = gpuvm.load(programs / "fitness.gs")
    models, alive = script.bodies("model", ["a"]), weakref.ref(x)
    loss = script(model=models, a=x, b=x[::-1], target=[0, 0, 0])["loss"]
    with pytest.raises(gpuvm.InputError):
        copier()(x=x, y=x)
    del x, script
    assert alive() is None and len(models) == 1
    del models
    assert_same(loss, [3], np.float32)


def test_the_command_is_installed(programs):
    def run(*arguments):
        return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=False)

    assert json.loads(run("eval", "k * 7", "-p", "k=6", "--json").stdout) == {"result": 42}
    assert run("--version").stdout.split() == ["gpuvm", gpuvm.__version__]
    refused = run("run", programs / "blur.gs")
    assert refused.returncode == 2 and "photo" in refused.stderr


def test_ctrl_c_stops_the_command(tmp_path):
    (tmp_path / "endless.gs").write_text(f'print("started")\n{ENDLESS}')
    command = [COMMAND, "run", tmp_path / "endless.gs", "--tier", "cpu", "--timeout", "30"]

    # A job in the background ignores the signal, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() in (-signal.SIGINT, 128 + signal.SIGINT)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constants are those of x86-64")
def test_the_floating_point_mode_does_not_matter():
    libm, upward, nearest = ctypes.CDLL("libm.so.6"), 0x800, 0
    source = """in x: f32[n]; param k: f32; out y: f32[n]
        parallel i in 0..n { y[i] = x[i] + 1e-10 + k }"""
    x, k = np.zeros(1 << 20, np.float32), 1 + 1e-10
    libm.fesetround(upward)
    try:
        results = (
            gpuvm.compile(source, tier="cpu")(x=x, k=k)["y"],
            gpuvm.eval("x + 1 + 1e-9", {"x": x}),
        )
        assert libm.fegetround() == upward
    finally:
        libm.fesetround(nearest)
    assert all((it == 1).all() for it in results)
