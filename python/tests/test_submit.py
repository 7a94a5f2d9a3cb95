"""Calls that do not wait. On a GPU a slow kernel goes first, so that a call that waits shows."""

import gc
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ENDLESS, assert_same

import gpuvm

CYCLES = 400_000_000
DECLARED = "in x: i32[n]; param k = 3; out y: i32[n]; out t: i32; var c: i32[n]\n"
# Each traps if `x` holds a 0.
CODES = {
    "one stage": "parallel i in 0..n { y[i] = k * 60 // x[i] }",
    "two stages": """parallel i in 0..n { t += 60 // x[i] }
        parallel i in 0..n { y[i] = t + x[i] }""",
    "a loop": """parallel i in 0..n { y[i] = x[i] }
        for step in 0..k {
            parallel i in 0..n { c[i] = y[(i + 1) % n] + 60 // x[i] }
            swap(y, c)
        }""",
    "top-level code": "t = 60 // x[1]; parallel i in 0..n { y[i] = x[i] * t }; sort(y); t += y[0]",
}
GOOD, BAD = np.arange(5000, dtype=np.int32) % 7 + 1, np.arange(-1, 4999, dtype=np.int32)


def script_of(code="one stage", **options):
    return gpuvm.compile(DECLARED + CODES.get(code, code), **options)


def assert_as_on_cpu(results, code, x, **params):
    for name, expected in script_of(code, tier="cpu")(x=x, **params).items():
        assert_same(results[name], expected)


def trap_on_cpu(code):
    with pytest.raises(gpuvm.Trap) as caught:
        script_of(code, tier="cpu")(x=BAD)
    return str(caught.value)


def test_it_gives_what_a_call_does(library):
    pending = script_of("two stages").submit(x=library.put(GOOD))
    assert isinstance(pending.results["y"], library.result)
    assert pending.wait() is pending.results and pending.done()
    assert_as_on_cpu(pending.results, "two stages", GOOD)
    assert_same(
        gpuvm.submit("x + x", {"x": library.put(GOOD)}).wait()["result"], 2 * GOOD, np.int64
    )


def test_a_list_is_waited_for(library):
    odd = gpuvm.compile(
        "in x: i32[n]; out y: i32[..n]; parallel i in 0..n { if x[i] == 2 { y.push(i) } }"
    )
    pending = odd.submit(x=library.put(GOOD))
    assert pending.done()
    assert_same(pending.results["y"], np.flatnonzero(GOOD == 2), np.int32)


def test_a_trap_is_for_whoever_waits(library):
    script = script_of()
    first, second = script.submit(x=library.put(BAD)), script.submit(x=library.put(GOOD))
    assert_same(second.wait()["y"], 180 // GOOD)
    for _ in range(2):
        with pytest.raises(gpuvm.Trap) as caught:
            first.wait()
        assert caught.value.item == (1,)
    del first, caught
    script(x=GOOD)
    with pytest.raises(gpuvm.InputError, match="`z`"):
        script.submit(z=1)


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_later_call_raises_a_trap_that_no_one_waits_for(library, is_kept):
    script, good = script_of(), library.put(GOOD)
    pending = script.submit(x=library.put(BAD))
    if is_kept:
        with ThreadPoolExecutor(1) as another_thread:
            another_thread.submit(script, x=good).result()
    else:
        del pending
    with pytest.raises(gpuvm.Trap, match="earlier `submit`") as caught:
        script(x=good)
    assert caught.value.item == (1,)
    script(x=good)


def test_no_one_can_read_the_results_of_a_run_that_has_failed():
    with pytest.raises(gpuvm.Trap):
        _ = script_of().submit(x=BAD).results
    script_of().submit(x=BAD)
    with pytest.raises(gpuvm.Trap):
        script_of().submit(x=GOOD)


def test_the_last_trap_is_shown_at_exit():
    program = "import gpuvm; kept = gpuvm.submit('6 // n', {'n': [3, 0]})"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert b"Trap: formula:1" in ended.stderr


@pytest.mark.parametrize("gpu_tier", ["auto", "interp", "jit"])
@pytest.mark.parametrize("code", CODES)
def test_torch_is_not_waited_for(torch, code, gpu_tier):
    script, stream = script_of(code, tier=gpu_tier), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        good, bad = torch.tensor(GOOD, device="cuda"), torch.tensor(BAD, device="cuda")
        script.submit(x=good).wait()["y"] + 0
        torch.cuda._sleep(CYCLES)
        failing = script.submit(x=bad)
        chain = [script.submit(x=good, k=k) for k in range(1, 21)]
        copies = [{name: it + 0 for name, it in each.results.items()} for each in chain]
        assert not stream.query() and not failing.done()
        stream.synchronize()
    with pytest.raises(gpuvm.Trap) as caught:
        failing.wait()
    assert str(caught.value) == trap_on_cpu(code)
    for k, results in enumerate(copies, 1):
        assert_as_on_cpu(results, code, GOOD, k=k)


def test_torch_is_not_waited_for_while_a_script_is_dropped_or_another_compiled(torch):
    script, dropped, x = script_of(), script_of("a loop"), torch.tensor(GOOD, device="cuda")
    hot = script_of("parallel i in 0..n { y[i] = x[i] * 77 }", tier="jit")
    script.submit(x=x).wait(), dropped.submit(x=x).wait()
    torch.cuda._sleep(4 * CYCLES)
    script.submit(x=x)
    del dropped
    gc.collect()
    with ThreadPoolExecutor(1) as another_thread:
        another_thread.submit(hot, x=GOOD)
        time.sleep(0.2)
        assert not script.submit(x=x).done()


def test_conversions_are_queued_and_captured_with_torch(torch):
    script, graph = script_of(), torch.cuda.CUDAGraph()
    x = torch.tensor(GOOD, device="cuda", dtype=torch.int16)
    script.submit(x=x[::2]).wait()
    with torch.cuda.graph(graph):
        captured = script.submit(x=x[::2])
    x += 1
    torch.cuda._sleep(CYCLES)
    queued = script.submit(x=x[::2])
    assert not torch.cuda.current_stream().query()
    graph.replay()
    for pending in [queued, captured]:
        assert_same(pending.wait()["y"], 180 // (GOOD[::2] + 1))


def test_arguments_last_until_the_run_has_ended_with_torch(torch):
    script, x = script_of(), torch.tensor(GOOD, device="cuda")
    script.submit(x=x).wait()
    torch.cuda._sleep(CYCLES)
    y, alive = script.submit(x=x).results["y"], weakref.ref(x)
    del x
    gc.collect()
    assert alive() is not None
    torch.cuda.synchronize()
    script(x=GOOD)
    assert alive() is None
    assert_same(y, 180 // GOOD)


def test_a_long_chain_with_cupy(cupy):
    more = gpuvm.compile("in x: i32[n]; out y: i32[n]; parallel i in 0..n { y[i] = x[i] + 1 }")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.array(GOOD)
        for count in range(1, 50_000):
            x = more.submit(x=x).results["y"]
            if count > 1000 and more.last_tier == "jit":
                break
        assert more.last_tier == "jit"
        assert_same(x, GOOD + count)


@pytest.mark.parametrize("gpu_tier", ["auto", "interp"])
@pytest.mark.parametrize("code", CODES)
def test_replays_of_a_torch_graph(torch, code, gpu_tier):
    script, graph = script_of(code, tier=gpu_tier), torch.cuda.CUDAGraph()
    x = torch.tensor(GOOD, device="cuda")
    with torch.cuda.graph(graph):
        pending = script.submit(x=x * 1)
        copies = {name: it + 0 for name, it in pending.results.items()}
    del script
    for values in [BAD, GOOD + 1]:
        x.copy_(torch.tensor(values))
        graph.replay()
    with pytest.raises(gpuvm.Trap) as caught:
        pending.wait()
    assert str(caught.value) == trap_on_cpu(code)
    assert_as_on_cpu(copies, code, GOOD + 1)
    graph.replay()
    assert_as_on_cpu(pending.wait(), code, GOOD + 1)

    del pending, caught
    x.copy_(torch.tensor(BAD))
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(gpuvm.Trap, match="earlier `submit`"):
        gpuvm.eval("1 + 1")


def test_what_torch_cannot_capture_is_refused(torch):
    x, graph = torch.tensor(GOOD, device="cuda"), torch.cuda.CUDAGraph()
    prints = script_of('parallel i in 0..1 { print("{}", x[i]) }')
    with torch.cuda.graph(graph):
        for attempt, why in [
            (lambda: script_of()(x=x), "use `submit`"),
            (lambda: prints.submit(x=x), "it prints"),
            (lambda: script_of().submit(x=x.long()), "`x` must be copied"),
            (lambda: script_of().submit(x=x, k=x[0]), "a param"),
        ]:
            with pytest.raises(gpuvm.InputError, match=why):
                attempt()
        pending = gpuvm.submit("x - sum(x)", {"x": x})
    graph.replay()
    assert_same(pending.wait()["result"], GOOD - GOOD.sum(), np.int64)


def test_replays_of_a_cupy_graph(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.array(GOOD)
        stream.begin_capture()
        pending = script_of("a loop").submit(x=x)
        graph = stream.end_capture()
        x += 2
        graph.launch()
    assert_as_on_cpu(pending.wait(), "a loop", GOOD + 2)


def test_a_time_limit_leaves_out_the_time_in_torch_s_queue(torch):
    script, a = gpuvm.compile(ENDLESS, tier="jit", timeout=0.1), torch.zeros(1, device="cuda")
    a = a.view(torch.uint32)
    gpuvm.compile(ENDLESS, tier="jit")(a=a, step=1)
    torch.cuda._sleep(CYCLES)
    quick, endless = script.submit(a=a, step=1), script.submit(a=a)
    quick.wait()
    with pytest.raises(gpuvm.Timeout):
        endless.wait()


def test_a_signal_stops_a_whole_chain_with_torch(torch):
    script, a = gpuvm.compile(ENDLESS, tier="jit", timeout=5), torch.zeros(1, device="cuda")
    chain = [script.submit(a=a.view(torch.uint32)) for _ in range(3)]
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            chain[2].wait()
    finally:
        signal.signal(signal.SIGALRM, earlier)
    with pytest.raises(gpuvm.Error, match="cancelled"):
        chain[0].wait()
    del chain
    assert gpuvm.eval("1 + 1") == 2
