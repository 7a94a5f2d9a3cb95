"""The simulations in `programs/`, and the operations on whole arrays, beside NumPy and SciPy."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, spatial

import gpuvm

RNG = np.random.default_rng(0)


def test_bfs(programs, tier):
    n = 3000
    graph = sparse.csr_array((np.ones(2 * n), RNG.integers(0, n, (2, 2 * n))), shape=(n, n))
    script = gpuvm.load(programs / "bfs.gs", tier=tier)
    expected = sparse.csgraph.shortest_path(graph, unweighted=True, indices=5)
    assert 0.1 < np.isinf(expected).mean() < 0.5
    distance = script(indptr=graph.indptr, indices=graph.indices, source=5)["distance"]
    np.testing.assert_array_equal(distance, np.where(np.isinf(expected), -1, expected))


@pytest.mark.parametrize("cells", ["8, 8, 8", "3, 2, 1"])
def test_a_hash_grid_finds_each_neighbour_once(cells, tier):
    script = gpuvm.compile(
        f"""use "std/grid"
        in points: vec3[n]; out pairs: ivec2[..40 * n]; var order: i32[n]; var cells: ivec2[{cells}]
        build_grid(points, 0.5, order, cells)
        parallel i in 0..n {{
            var near = neighbours(points[i], 0.5)
            while next_neighbour(near, order, cells) {{
                let j = near.index
                if i < j and length(points[i] - points[j]) < 0.5 {{ pairs.push(ivec2(i, j)) }}
            }}
        }}""",
        tier=tier,
    )
    points = RNG.normal(size=(300, 3)).astype(np.float32)
    pairs = script(points=points)["pairs"]
    assert sorted(map(tuple, pairs)) == sorted(spatial.KDTree(points).query_pairs(0.5))


def test_sph(programs, tier):
    script, side, steps = gpuvm.load(programs / "sph.gs", tier=tier), 6, 25
    x = script(side=side, steps=0)["position"].astype(np.float64)
    v, mass, h = np.zeros_like(x), (0.4 / side) ** 3, 0.8 / side
    for _ in range(steps):
        between = x[:, None] - x
        r = np.linalg.norm(between, axis=2)
        density = mass * 315 / (64 * np.pi * h**9) * (np.maximum(h * h - r * r, 0) ** 3).sum(1)
        pressure = 100 * np.maximum(density - 1, 0)
        reach = np.maximum(h - r, 0) * (r > 0)
        push = (pressure[:, None] + pressure) / 2 * reach**2 / np.maximum(r, 1e-30)
        force = push[..., None] * between + 0.02 * reach[..., None] * (v - v[:, None])
        force = mass * 45 / (np.pi * h**6) * (force / density[:, None]).sum(1)
        v += 0.02 * h * (force / density[:, None] + [0, -9.8, 0])
        x += 0.02 * h * v
        x, v = x.clip(0, 1), np.where((x < 0) | (x > 1), -0.3 * v, v)
    assert pressure.max() > 0.1
    results = script(side=side, steps=steps)
    for name, expected in {"position": x, "velocity": v, "density": density}.items():
        np.testing.assert_allclose(results[name], expected, atol=1e-3)


def test_mpm(programs, tier):
    script, given, steps = gpuvm.load(programs / "mpm.gs", tier=tier), {"n": 200, "size": 32}, 40
    start = script(**given, steps=0)["particles"]
    x, v, f, c = (start[name].astype(np.float64) for name in ("x", "v", "deformation", "gradient"))
    dx, dt, nodes = 1 / 32, 0.0128 / 32, np.moveaxis(np.indices((32, 32)), 0, -1)
    for _ in range(steps):
        base = np.floor(x / dx - 0.5).astype(int)
        t = x / dx - base
        splines = [0.5 * (1.5 - t) ** 2, 0.75 - (t - 1) ** 2, 0.5 * (t - 0.5) ** 2]
        stencil = [
            (tuple((base + (a, b)).T), splines[a][:, 0] * splines[b][:, 1], ((a, b) - t) * dx)
            for a, b in itertools.product(range(3), repeat=2)
        ]
        j, rotation = np.linalg.det(f)[:, None, None], np.array([linalg.polar(it)[0] for it in f])
        stress = 800 * (f - rotation) @ f.mT + 280 * j * (j - 1) * np.eye(2)
        affine, mass, grid = c - 4 * dt / dx**2 * stress, np.zeros((32, 32)), np.zeros((32, 32, 2))
        for node, w, offset in stencil:
            np.add.at(mass, node, w)
            np.add.at(grid, node, w[:, None] * (v + np.einsum("pij,pj->pi", affine, offset)))
        grid = grid / np.maximum(mass, 1e-30)[..., None] + [0, -9.8 * dt]
        grid[(nodes < 3) & (grid < 0) | (nodes >= 29) & (grid > 0)] = 0
        v = sum(w[:, None] * grid[node] for node, w, _ in stencil)
        c = sum(4 / dx**2 * np.einsum("p,pi,pj->pij", w, grid[at], d) for at, w, d in stencil)
        x, f = x + dt * v, (np.eye(2) + dt * c) @ f
    assert abs(f - np.eye(2)).max() > 0.02
    particles = script(**given, steps=steps)["particles"]
    for name, expected in {"x": x, "v": v, "deformation": f}.items():
        np.testing.assert_allclose(particles[name], expected, atol=1e-3)


def test_whole_arrays_equal_numpy(tier):
    script = gpuvm.compile(
        """inout a: f64[n]; out order: i32[n]; out at: ivec2; out sums: f64[n]
        at = ivec2(argmin(a), argmax(a))
        parallel i in 0..n { order[i] = i }
        sort(a, order)
        scan(a, sums)""",
        tier=tier,
    )
    for a in (RNG.integers(-9, 9, 5000) * 0.5, RNG.choice([np.nan, -0.0, 0, -np.inf, 1], 999)):
        results, order = script(a=a.copy()), np.argsort(a, kind="stable")
        assert list(results["at"]) == [a.argmin(), a.argmax()]
        np.testing.assert_array_equal(results["order"], order)
        np.testing.assert_array_equal(results["sums"][1:], np.cumsum(a[order])[:-1])


def test_a_caller_gets_only_what_was_pushed(tier):
    script = gpuvm.compile(
        """struct Row { i: i32, x: f32 }; in x: f32[n]; out kept: f32[..n]; out rows: Row[..n]
        parallel i in 0..n { if x[i] > 0 { kept.push(x[i]); rows.push(Row(i = i, x = x[i])) } }""",
        tier=tier,
    )
    x = RNG.normal(size=100).astype(np.float32)
    for results in (
        script(x=x),
        script(pd.DataFrame({"x": x})),
        *gpuvm.run_batch([(script, {"x": x})]),
    ):
        np.testing.assert_array_equal(results["kept"], x[x > 0])
        np.testing.assert_array_equal(results["rows"]["i"], np.flatnonzero(x > 0))
    given = np.zeros_like(x)
    kept = script(x=x, kept=given)["kept"]
    assert np.shares_memory(kept, given) and list(kept) == list(x[x > 0])


@pytest.mark.parametrize("shape", [(), (2,), (5,), (2, 3)])
@pytest.mark.parametrize(
    "fields, shapes",
    [
        ("x: vec2, y: mat2", [(2,), (2, 2)]),
        ("x: f32, y: mat3", [(), (3, 3)]),
        ("x: ivec2, y: bvec3", [(2,), (3,)]),
        ("x: f32, y: f32", [(), ()]),
    ],
)
def test_a_struct_result_has_its_declared_axes(fields, shapes, shape):
    script = gpuvm.compile(f"struct P {{ {fields} }}; out p: P{list(shape) or ''}")
    for each in (script, pickle.loads(pickle.dumps(script))):
        records = each()["p"]
        assert records.shape == shape
        assert [records.dtype[name].shape for name in "xy"] == shapes


def test_len_in_a_formula_is_never_that_of_a_chunk():
    import dask.array

    import gpuvm.dask

    x = np.arange(6.0)
    assert gpuvm.eval("sum(x) / len(x)", {"x": x}) == 2.5
    with pytest.raises(gpuvm.InputError, match="takes it whole"):
        gpuvm.dask.eval("x / len(x)", {"x": dask.array.from_array(x, chunks=2)})


@pytest.mark.parametrize("formula", ["argmin(x)", "x - argmax(x)", "sort(x)"])
def test_a_formula_refuses_what_holds_stages(formula):
    with pytest.raises(gpuvm.CompileError, match="cannot run inside a formula"):
        gpuvm.eval(formula, {"x": np.arange(6.0)})
