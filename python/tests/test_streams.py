"""Sharing a GPU with other libraries. Each producer is slow, so a missing wait gives wrong data."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import CudaInterface, DlPack, assert_same, copier

import gpuvm

SIZE = 1 << 20
CYCLES = 100_000_000
SEVENS = np.full(SIZE, 7, np.float32)
ADD = "in x: f32[n]; in y: f32[n]; out z: f32[n]; parallel i in 0..n { z[i] = x[i] + y[i] }"


def late_with_torch(torch):
    x = torch.zeros(SIZE, device="cuda").fill_(-1)
    torch.cuda._sleep(CYCLES)
    return x.fill_(7)


def late_with_cupy(cupy):
    x = cupy.zeros(SIZE, np.float32)
    source = f"for (auto start = clock64(); i == 0 && clock64() - start < {CYCLES};) {{}} x = 7"
    cupy.ElementwiseKernel("", "float32 x", source, "late")(x)
    return x


def warm(script, **arguments):
    """A compile would give the producer time to finish."""
    script(**arguments)
    return script


def test_torch_s_current_stream_comes_first(torch, tier):
    script = warm(copier(tier=tier), x=late_with_torch(torch))
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            x = late_with_torch(torch)
            assert not stream.query()
            assert_same(script(x=x)["y"], SEVENS)


@pytest.mark.parametrize("wrap", [lambda it: it, DlPack, CudaInterface])
def test_cupy_s_current_stream_comes_first(cupy, tier, wrap):
    script = warm(copier(tier=tier), x=late_with_cupy(cupy))
    for stream in [
        cupy.cuda.Stream.null,
        cupy.cuda.Stream.ptds,
        cupy.cuda.Stream(non_blocking=True),
    ]:
        with stream:
            x = late_with_cupy(cupy)
            assert not stream.done
            assert_same(script(x=wrap(x))["y"], SEVENS)


def test_jax_s_work_comes_first(jax, tier):
    @jax.jit
    def late(matrix, value):
        for _ in range(20):
            matrix = matrix @ matrix
        return jax.numpy.full(SIZE, value * matrix[0, 0])

    identity = jax.numpy.eye(8192)
    script = warm(copier(tier=tier), x=late(identity, -1.0))
    x = late(identity, 7.0)
    assert not x.is_ready()
    assert_same(script(x=x)["y"], SEVENS)


def test_torch_and_cupy_on_two_streams_in_one_call(torch, cupy):
    script = warm(gpuvm.compile(ADD), x=late_with_torch(torch), y=late_with_cupy(cupy))
    warm(script, x=late_with_torch(torch)[::2], y=late_with_cupy(cupy)[::2])
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        ready = torch.tensor(SEVENS, device="cuda")
        assert_same(script(x=ready, y=late_with_cupy(cupy))["z"], 2 * SEVENS)
        assert_same(script(x=cupy.array(SEVENS), y=late_with_torch(torch))["z"], 2 * SEVENS)
        assert_same(script(x=ready[::2], y=late_with_cupy(cupy)[::2])["z"], 2 * SEVENS[::2])


def test_a_result_is_finished_for_any_stream_of_torch_cupy_or_jax(torch, cupy, jax):
    slow = gpuvm.compile(
        """in x: f32[n]; out y: f32[n]
        parallel i in 0..n { var v = x[i]; for k in 0..100_000 { v += 1 }; y[i] = v }""",
        tier="jit",
    )
    x = gpuvm.DeviceArray(SEVENS)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        takers = [torch.from_dlpack, cupy.from_dlpack, cupy.asarray, jax.dlpack.from_dlpack]
        for take in [*takers, lambda it: torch.as_tensor(it, device="cuda")]:
            assert_same(take(slow(x=x)["y"]) * 1, SEVENS + 100_000)


def test_memory_outlives_its_array_while_torch_has_work_queued(torch):
    script, zeros = copier(), gpuvm.DeviceArray(0 * SEVENS)
    lent = torch.from_dlpack(script(x=gpuvm.DeviceArray(SEVENS))["y"])
    with torch.cuda.stream(torch.cuda.Stream()):
        copy = lent + 0
        torch.cuda._sleep(CYCLES)
        copy.copy_(lent)
        del lent
        gc.collect()
        others = [script(x=zeros) for _ in range(8)]
        assert_same(copy, SEVENS)
    assert_same(others[0]["y"], 0 * SEVENS)


def test_torch_and_cupy_share_a_device_array_s_memory(torch, cupy):
    array = gpuvm.DeviceArray(np.arange(6, dtype=">i4").reshape(2, 3).T)
    assert (array.shape, array.dtype, array.device) == ((3, 2), np.int32, 0)
    assert torch.from_dlpack(array).data_ptr() == cupy.asarray(array).data.ptr
    gpuvm.compile("inout x: i32[3, 2]; x[0, 0] = 9")(x=array)
    assert_same(torch.from_dlpack(array), [[9, 3], [1, 4], [2, 5]], np.int32)
    array.__dlpack__(), array.__dlpack__(max_version=(1, 1))
    assert_same(array, [[9, 3], [1, 4], [2, 5]], np.int32)


def test_a_torch_function_leaves_a_device_array_as_it_is(torch):
    import gpuvm.torch

    array = gpuvm.DeviceArray(np.float32([1, 2]))
    results = gpuvm.torch.function(gpuvm.compile("inout x: f32[2]; x[0] = 9"))(x=array)
    assert_same(results["x"], [9, 2], np.float32)
    assert_same(array, [1, 2], np.float32)


def test_torch_s_tensors_are_not_copied(torch):
    x = torch.ones(1 << 24, device="cuda")
    y = torch.empty_like(x)
    torch.cuda.reset_peak_memory_stats()
    copier(tier="jit")(x=x, y=y)
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    assert torch.equal(x, y)


@pytest.mark.parametrize("gpu_tier", ["interp", "jit"])
def test_torch_still_works_after_a_trap(torch, gpu_tier):
    x, at = torch.arange(4.0, device="cuda"), torch.tensor([0, -1, 1 << 30], device="cuda")
    with pytest.raises(gpuvm.Trap) as caught:
        gpuvm.eval("x[at]", {"x": x, "at": at}, tier=gpu_tier)
    assert caught.value.item == (1,)
    torch.cuda.synchronize()
    assert (x @ x).item() == 14
    assert gpuvm.eval("x[at]", {"x": x, "at": at.clamp(0, 3)}, tier=gpu_tier).tolist() == [0, 0, 3]


def test_threads_on_their_own_torch_streams(torch):
    script = gpuvm.compile(ADD)

    def work(k):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((SIZE,), float(k), device="cuda")
            return script(x=x, y=x)["z"].mean().item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [2 * k for k in range(8)]


def test_a_wrong_device_is_refused_with_torch(torch):
    with pytest.raises(gpuvm.InputError, match="`x` is on GPU 0, but `device` is 1"):
        copier(device=1)(x=torch.ones(3, device="cuda"))
    assert_same(copier()(x=torch.ones(3).pin_memory())["y"], np.ones(3, np.float32))


def test_a_bad_interface_is_refused(gpu):
    class Claim:
        def __init__(self, **changes):
            self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes

    array, on_host = gpuvm.DeviceArray(SEVENS), (SEVENS.ctypes.data, False)
    assert_same(copier()(x=Claim())["y"], SEVENS)
    for change in [{"data": on_host}, {"stream": 0}, {"typestr": "<c8"}, {"mask": array}]:
        with pytest.raises(gpuvm.InputError, match="`x`"):
            copier()(x=Claim(**change))
