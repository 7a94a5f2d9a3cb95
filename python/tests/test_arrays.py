"""Arrays in and out, with each library."""

import numpy as np
import pytest
from conftest import DlPack, assert_same, copier, module

import gpuvm

TYPES = {
    "bool": np.bool_,
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "f32": np.float32,
    "f64": np.float64,
}
MATRIX = np.arange(35, dtype=np.float32).reshape(5, 7)
DOUBLE = "inout x: f32[h, w]; parallel i in 0..h, j in 0..w { x[i, j] *= 2 }"


@pytest.mark.parametrize("name", TYPES)
def test_each_type_comes_back_as_the_kind_that_went_in(library, name):
    x = np.arange(-3, 4).astype(TYPES[name])
    y = copier(name)(x=library.put(x))["y"]
    assert isinstance(y, library.result)
    assert_same(y, x)


def test_every_tier_takes_every_kind(library, tier):
    script = gpuvm.compile(
        """in x: f32[h, w]; out rows: f32[h]; out total: f32
        parallel i in 0..h, j in 0..w { rows[i] += x[i, j]; total += x[i, j] }
        total += x[0, 1]""",
        tier=tier,
    )
    assert script.last_tier is None
    results = script(x=library.put(MATRIX))
    assert_same(results["rows"], MATRIX.sum(axis=1))
    assert_same(results["total"], MATRIX.sum() + 1)
    assert script.last_tier == tier


def test_a_small_job_stays_where_its_arrays_are(library):
    if library.is_on_gpu:
        # Until it has an interpreter, `auto` would sooner fetch so little.
        copier(tier="interp")(x=MATRIX[0])
    script = copier()
    script(x=library.put(MATRIX[0]))
    assert (script.last_tier != "cpu") == library.is_on_gpu


def test_inputs_of_any_strides(library):
    script, x = copier("f64", "h, w"), library.put(MATRIX)
    assert_same(script(x=x.T)["y"], MATRIX.T, np.float64)
    assert_same(script(x=x[1::2, 2:6])["y"], MATRIX[1::2, 2:6], np.float64)


def test_a_slice_may_start_anywhere(writable_library, tier):
    values = np.arange(5000, dtype=np.float32)
    x, y = writable_library.put(values), writable_library.put(np.zeros_like(values))
    copier(tier=tier)(x=x[1:-2], y=y[2:-1])
    assert_same(y, np.r_[0, 0, values[1:-2], 0], np.float32)


def test_empty_input(library):
    script = gpuvm.compile(
        """in x: f32[h, w]; out y: f32[h, w]; out least: f32
        least = 7; parallel i in 0..h, j in 0..w { y[i, j] = x[i, j]; least min= x[i, j] }"""
    )
    results = script(x=library.put(np.zeros((0, 3))))
    assert_same(results["y"], np.zeros((0, 3), np.float32))
    assert_same(results["least"], np.float32(7))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_new_tensor_takes_neither_strides_nor_flags_from_an_argument(device, request):
    torch = request.getfixturevalue("torch") if device == "cuda" else module("torch")
    x = torch.tensor(MATRIX, device=device)
    for given in [torch.nn.Parameter(x), x.T, x[:1].T, x[:1].expand(3, 7), x[:, :1], x[:0].T]:
        y = copier(axes="h, w")(x=given)["y"]
        assert type(y) is torch.Tensor and y.is_contiguous() and not y.requires_grad
        assert torch.equal(y, given)


def test_a_given_result_is_filled_and_returned(writable_library):
    script = gpuvm.compile("in x: f32[n]; out y: f32[n]; parallel i in 1..n { y[i] += x[i] }")
    y = writable_library.put(np.full(7, 99, np.float32))
    assert script(x=writable_library.put(MATRIX[1]), y=y)["y"] is y
    assert_same(y, [0, *MATRIX[1, 1:]], np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_writes_never_land_in_a_hidden_copy(writable_library, dtype):
    put, expected = writable_library.put, MATRIX.astype(dtype)
    x = put(expected)
    gpuvm.compile(DOUBLE)(x=x[::2, 1:4])
    expected[::2, 1:4] *= 2
    assert_same(x, expected)

    y = put(np.zeros((7, 5), dtype))
    copier(axes="h, w")(x=put(MATRIX), y=y.T)
    assert_same(y, MATRIX.T, dtype)


def test_an_overlap_with_a_result_is_refused(writable_library):
    x, script = writable_library.put(MATRIX[0]), copier()
    for first, second in [(x, x), (x[:4], x[3:]), (x[::2], x[:4]), (x[:3], x[::3])]:
        with pytest.raises(gpuvm.InputError, match="`x`.*`y`|`y`.*`x`"):
            script(x=first, y=second)
    assert_same(x, MATRIX[0])


def test_columns_of_one_matrix_do_not_overlap(writable_library):
    matrix = writable_library.put(MATRIX)
    copier()(x=matrix[:, 0], y=matrix[:, 1])
    assert_same(matrix, MATRIX[:, [0, 0, 2, 3, 4, 5, 6]])


def test_a_refusal_names_the_argument_and_changes_nothing(writable_library):
    put = writable_library.put
    script = gpuvm.compile(
        """inout a: f32[n]; out b: f32[n]; in c: i32[n]; param k = 1
        parallel i in 0..n { a[i] += c[i] * k; b[i] = 1 }"""
    )
    a, b = put(MATRIX[1]), put(MATRIX[:2].T.copy())
    good = {"a": a, "b": b[:, 1], "c": put(np.arange(7, dtype=np.int32))}
    for name, value in [
        ("c", put(np.arange(6, dtype=np.int32))),
        ("c", put(np.zeros((7, 1), np.int32))),
        ("c", put(np.full(7, 0.5, np.float32))),
        ("c", put(np.zeros(7, np.complex64))),
        ("c", "seven"),
        ("c", None),
        ("b", put(np.zeros(8, np.float32))),
        ("b", put(np.zeros(7, np.int32))),
        ("b", [0.0] * 7),
        ("k", 1.5),
        ("k", 2**31),
        ("k", (1, 2)),
        ("kk", 1),
    ]:
        with pytest.raises(gpuvm.InputError, match=f"`{name}`"):
            script(**good | {name: value})
    with pytest.raises(gpuvm.InputError, match="`c`"):
        script(a=a, b=b[:, 1])
    assert_same(a, MATRIX[1])
    assert_same(b, MATRIX[:2].T)


def test_every_half_float(library):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    assert_same(copier()(x=library.put(halves))["y"], halves, np.float32)


def test_an_inexact_element_is_named(library):
    x = library.put(np.array([[1, 2], [3, 300], [-4, 5]], np.int32))
    with pytest.raises(gpuvm.InputError, match=r"`x` must be u8.* 300 at \[1, 1\]"):
        copier("u8", "h, w")(x=x)


@pytest.mark.parametrize("target", TYPES)
def test_conversion_is_exact_or_refused(target):
    script, dtype = copier(target), np.dtype(TYPES[target])
    edges = [
        sign * 2**bits + step
        for bits in (7, 8, 31, 32, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0)
    ]
    for source in map(np.dtype, TYPES.values()):
        for number in [0, 1, 2, -1, 0.5, np.inf, np.nan, *edges]:
            if source.kind != "f" and not holds(source, number):
                continue
            x = np.array([number], source)
            if dtype.kind == "f" or holds(dtype, x.item()):
                assert_same(script(x=x)["y"], x.astype(dtype))
            else:
                with pytest.raises(gpuvm.InputError, match="`x`"):
                    script(x=x)


def holds(dtype, number):
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least <= number <= most and number == int(number)


@pytest.mark.parametrize("wrap", [np.asarray, DlPack])
def test_reversed_and_repeated_axes(wrap):
    script, y = copier(axes="h, w"), np.zeros_like(MATRIX)
    script(x=wrap(MATRIX[::-1]), y=wrap(y[:, ::-1]))
    assert_same(y, MATRIX[::-1, ::-1])
    repeated = np.lib.stride_tricks.as_strided(y, strides=(0, 4))
    assert_same(script(x=wrap(repeated))["y"], repeated)
    with pytest.raises(gpuvm.InputError, match="`y` is written, but its elements overlap"):
        script(x=MATRIX, y=wrap(repeated))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">f4", ">f8"])
def test_byte_order_is_obeyed(tmp_path, dtype, order):
    np.save(tmp_path / "x.npy", np.array(MATRIX, dtype, order=order))
    x = np.load(tmp_path / "x.npy", mmap_mode="r+")
    assert_same(copier(axes="h, w")(x=x)["y"], MATRIX)
    assert gpuvm.compile(DOUBLE)(x=x)["x"] is x
    assert (np.load(tmp_path / "x.npy") == 2 * MATRIX).all()


def test_misaligned_elements():
    x = np.zeros(4 * 35 + 1, np.uint8)[1:].view(np.float32).reshape(5, 7)
    x[:] = MATRIX
    gpuvm.compile(DOUBLE)(x=x)
    assert_same(x, 2 * MATRIX)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "?"])
def test_a_narrow_array_of_no_axes_is_converted(dtype):
    script = gpuvm.compile("in x: f32; out y: f32; y = 2 * x")
    assert script(x=np.array(1, dtype))["y"] == 2


def test_any_byte_but_zero_is_true():
    x = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert_same(gpuvm.eval("i64(x)", {"x": x}), [0, 1, 1, 1])


@pytest.mark.parametrize("wrap", [np.asarray, DlPack, memoryview])
def test_a_read_only_array_is_never_written(wrap):
    frozen = MATRIX.copy()
    frozen.flags.writeable = False
    with pytest.raises(gpuvm.InputError, match="`y` is written, but is read-only"):
        copier(axes="h, w")(x=MATRIX + 1, y=wrap(frozen))
    with pytest.raises(gpuvm.InputError, match="`x` is written, but is read-only"):
        gpuvm.compile(DOUBLE)(x=wrap(frozen))
    assert_same(copier(axes="h, w")(x=wrap(frozen))["y"], MATRIX)


def test_lists_buffers_and_masks():
    assert_same(copier(axes="h, w")(x=[[1, 2.5]])["y"], [[1, 2.5]], np.float32)
    y = bytearray(2)
    copier("u8")(x=b"hi", y=y)
    assert y == b"hi"
    for bad in [
        np.ma.array([1.0, 2.0], mask=[0, 1]),
        [[1], [2, 3]],
        np.array(["a"]),
        np.zeros(1, "M8[s]"),
    ]:
        with pytest.raises(gpuvm.InputError, match="`x` cannot be used"):
            copier()(x=bad)


def test_jax_arrays_are_immutable():
    with pytest.raises(gpuvm.InputError, match="`x` is written, but is read-only"):
        gpuvm.compile(DOUBLE)(x=module("jax").numpy.asarray(MATRIX))


def test_what_only_torch_knows():
    torch = module("torch")
    halves = torch.arange(-(1 << 15), 1 << 15).to(torch.int16).view(torch.bfloat16)
    assert_same(copier()(x=halves)["y"], halves.float().numpy())
    weights = torch.nn.Parameter(torch.ones(2, 2))
    assert_same(copier(axes="h, w")(x=weights)["y"], np.ones((2, 2), np.float32))
    negated = torch.ones(2, 2, dtype=torch.complex64).conj().imag
    for bad in [weights, negated, torch.ones(2, 2).to_sparse(), torch.ones(2, 2, device="meta")]:
        with pytest.raises(gpuvm.InputError, match="`x` cannot be used"):
            gpuvm.compile(DOUBLE)(x=bad)
