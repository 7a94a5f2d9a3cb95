"""Arrays on the second of two GPUs, which `two_gpus.c` emulates. Scripts run on the CPU tier.

A process loads one driver, so these tests run in a child that finds the emulated one.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import CudaInterface, DlPack, assert_same

import gpuvm

CPU, CUDA, MANAGED = 1, 2, 13
IS_COPIED = 2
X = np.float32([1, 2, 3])
ADD = "in x: f32[n]; in e: f32[k]; out y: f32[n]; parallel i in 0..n { y[i] = x[i] + k + 1 }"


class Versioned(ctypes.Structure):
    """The start of DLPack's `DLManagedTensorVersioned`."""

    _fields_ = [
        ("head", ctypes.c_uint64 * 3),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
    ]

    @classmethod
    def within(cls, capsule):
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        get = get(("PyCapsule_GetPointer", ctypes.pythonapi))
        return cls.from_address(get(capsule, b"dltensor_versioned"))


def current_device():
    return ctypes.CDLL("libcuda.so.1").current_device()


def add(x, e=(), **options):
    y = gpuvm.compile(ADD, tier="cpu", **options)(x=x, e=e)["y"]
    assert_same(y, X + 1)
    return y


class TwoGpus:
    def test_a_producer_exports_with_its_own_gpu_current(self):
        class Recording(DlPack):
            def __dlpack__(self, **request):
                seen.append((current_device(), request["stream"]))
                return super().__dlpack__(**request)

        seen = []
        assert [add(Recording(gpuvm.DeviceArray(X, it))).device for it in (1, 0)] == [1, 0]
        assert seen == [(1, 1), (0, 1)] and current_device() == -1

    def test_pytorch_is_told_which_gpu_is_current(self, monkeypatch):
        class Tensor(DlPack):
            """As a PyTorch tensor without the C exchange API behaves."""

            def __dlpack__(self, **request):
                if torch.current != self.array.device:
                    raise BufferError("it is on a GPU that is not current")
                return super().__dlpack__(**request)

            def detach(self):
                return self

            def is_neg(self):
                return False

        @contextmanager
        def device_of(tensor):
            torch.current = tensor.array.device
            yield
            torch.current = 0

        torch = SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(device_of=device_of), current=0)
        monkeypatch.setitem(sys.modules, "torch", torch)
        y = np.zeros(3, np.float32)
        gpuvm.compile(ADD, tier="cpu")(x=Tensor(gpuvm.DeviceArray(X, 1)), e=[], y=y)
        assert_same(y, X + 1)

    def test_managed_memory_is_placed_by_its_address(self):
        class Managed(DlPack):
            def __dlpack_device__(self):
                return MANAGED, 0

            def __dlpack__(self, **request):
                seen.append(current_device())
                capsule = super().__dlpack__(**request)
                Versioned.within(capsule).device[:] = MANAGED, 0
                return capsule

        seen, empty = [], Managed(gpuvm.DeviceArray(X[:0], 1))
        assert add(Managed(gpuvm.DeviceArray(X, 1))).device == 1
        assert seen[-1] == 1
        assert add(gpuvm.DeviceArray(X, 1), empty).device == 1

    def test_an_empty_array_goes_with_the_others(self):
        empty = CudaInterface(gpuvm.DeviceArray(X[:0], 1))
        for device in (0, 1):
            assert add(CudaInterface(gpuvm.DeviceArray(X, device)), empty).device == device
            assert add(X, empty, device=device).device == device
            assert gpuvm.eval("e + 1", {"e": empty}, tier="cpu", device=device).device == device

    def test_arrays_on_both_are_refused(self):
        with pytest.raises(gpuvm.InputError, match="`e` is on GPU 0, but `x` is on GPU 1"):
            add(CudaInterface(gpuvm.DeviceArray(X, 1)), gpuvm.DeviceArray(X, 0))

    def test_dlpack_copies_when_asked_or_when_it_must(self):
        array = gpuvm.DeviceArray(X, 1)
        address = array.__cuda_array_interface__["data"][0]
        for request, device, flags in [
            ({}, [CUDA, 1], 0),
            ({"copy": False, "dl_device": (CUDA, 1)}, [CUDA, 1], 0),
            ({"copy": True}, [CUDA, 1], IS_COPIED),
            ({"dl_device": (CUDA, 0)}, [CUDA, 0], IS_COPIED),
            ({"dl_device": (CPU, 0)}, [CPU, 0], IS_COPIED),
        ]:
            capsule = array.__dlpack__(max_version=(1, 0), **request)
            tensor = Versioned.within(capsule)
            assert (tensor.device[:], tensor.flags) == (device, flags)
            assert (tensor.data == address) == (flags == 0)
            assert ctypes.string_at(tensor.data, X.nbytes) == X.tobytes()
        assert_same(np.from_dlpack(array, device="cpu"), X)
        for request in [{"dl_device": (CPU, 0), "copy": False}, {"dl_device": (4, 0)}]:
            with pytest.raises(BufferError):
                array.__dlpack__(**request)

    def test_dask_cuts_a_device_array_as_any_other(self):
        import dask.array as da

        import gpuvm.dask

        array = gpuvm.DeviceArray(X, 1)
        assert (array.ndim, array.size) == (1, 3)
        lazy = gpuvm.dask.eval("a * b", {"a": da.from_array(X, 1), "b": array}, tier="cpu")
        assert_same(lazy.compute(scheduler="sync"), X * X)


if "GPUVM_TEST_TWO_GPUS" in os.environ:
    TestTwoGpus = TwoGpus
else:

    def test_two_gpus(tmp_path):
        if sys.platform != "linux" or not shutil.which("cc"):
            pytest.skip("it needs Linux and `cc`")
        source, driver = Path(__file__).with_name("two_gpus.c"), tmp_path / "libcuda.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", driver], check=True)
        changes = {"LD_LIBRARY_PATH": str(tmp_path), "GPUVM_TEST_TWO_GPUS": "1"}
        command = [sys.executable, "-m", "pytest", "-q", __file__]
        subprocess.run(command, env=os.environ | changes, check=True, timeout=120)
