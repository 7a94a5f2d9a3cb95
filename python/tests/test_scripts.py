"""Loading and calling scripts: params, bodies, structs, batches, errors and pickles."""

import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ENDLESS, assert_same, copier

import gpuvm

DATA = {"a": [1, 2, 3], "b": [4, 5, 6], "target": [4, 10, 18]}
FORMULAS, LOSSES = ["a * b", "a + b", "b^2 / 2"], np.float32([0, 91, 22.25])
PICK = "in x: f32[n]\nin at: i32[m]\nout y: f32[m]\nparallel i in 0..m { y[i] = x[at[i]] }"
BALLS = """struct Spin { rate: f64, turns: i32 }
struct Ball { at: vec2, spin: Spin }
struct Push { by: vec2, turns: i32 }
inout balls: Ball[n]
param push: Push
out before: Ball[n]
out last: Ball
parallel i in 0..n {
    before[i] = balls[i]
    balls[i].at += push.by
    balls[i].spin.turns += push.turns
}
last = balls[n - 1]"""
BALL = np.dtype([("at", "f4", 2), ("spin", [("rate", "f8"), ("turns", "i4")])])


def test_blur_equals_numpy(programs, tier):
    photo = np.random.default_rng(1).integers(0, 256, (20, 30, 3), np.uint8)
    soft = gpuvm.load(programs / "blur.gs", tier=tier)(photo=photo, radius=3)["blurred"]
    padded = np.pad(photo, [(3, 3), (3, 3), (0, 0)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (7, 7), (0, 1))
    assert_same(soft, windows.sum((3, 4), np.float32) / np.float32(49))


def test_bodies_as_text_or_compiled(programs, tier):
    fitness = gpuvm.load(programs / "fitness.gs", tier=tier)
    models = fitness.bodies("model", FORMULAS)
    assert len(models) == 3
    for model in [FORMULAS, iter(FORMULAS), np.array(FORMULAS), models]:
        assert_same(fitness(model=model, **DATA)["loss"], LOSSES)
    assert_same(fitness(model="a + b", **DATA)["loss"], LOSSES[1:2])
    assert_same(fitness(model=[], **DATA)["loss"], LOSSES[:0])


def test_bad_bodies(programs):
    fitness, other = (gpuvm.load(programs / "fitness.gs") for _ in range(2))
    with pytest.raises(gpuvm.CompileError, match=r"(?s)model\[1\].*model\[3\]"):
        fitness(model=["a", "a +", "b", "c"], **DATA)
    for bad in [3, ["a", None], other.bodies("model", ["a"])]:
        with pytest.raises(gpuvm.InputError, match="`model"):
            fitness(model=bad, **DATA)


def test_a_frame_supplies_what_it_has_columns_for(programs):
    fitness = gpuvm.load(programs / "fitness.gs")
    frame = pd.DataFrame(DATA | {"note": list("xyz"), "loss": 0.0})
    assert_same(fitness(frame, model=FORMULAS)["loss"], LOSSES)
    assert_same(fitness(frame, model=["a"], target=frame.a)["loss"], np.float32([0]))
    assert_same(copier(axes="h, w")(x=frame[["b", "a"]])["y"], [[4, 1], [5, 2], [6, 3]], "f4")


def test_params():
    script = gpuvm.compile(
        """param k = 2; param big: u64 = 0; param on = false; param v = vec3(1.0); param f: f32 = 0
        out a: i32; out b: u64; out c: bool; out d: vec3; out e: f32
        a = k; b = big; c = on; d = v; e = f"""
    )
    assert script()["a"] == 2 and type(script()["a"]) is np.int32
    results = script(k=np.int8(-3), big=2**64 - 1, on=True, v=(1, 0.5, 0), f=10**40)
    assert [results[name] for name in "abce"] == [-3, 2**64 - 1, True, np.inf]
    assert_same(results["d"], [1, 0.5, 0], np.float32)
    results = script(k=np.array(4.0), v=np.float32(2))
    assert results["a"] == 4 and list(results["d"]) == [2, 2, 2]


def test_a_result_s_shape_follows_each_call_s_arguments():
    script = gpuvm.compile("in x: f32[n]; param k = 1; out y: f32[n * k]")
    size = np.array(0, np.int32)
    for count, k in [(2, 3), (2, 4), (3, 4), (3, 4)]:
        size[()] = k
        for given in [k, k, size]:
            assert script(x=np.ones(count), k=given)["y"].shape == (count * k,)
    assert [len(script(x=[1], k=k)["y"]) for k in (np.array(2), np.array(3))] == [2, 3]
    assert len(script(x=[1])["y"]) == 1


def test_structs_are_records():
    balls = np.zeros(3, BALL)
    balls["spin"]["rate"] = [0.1, 0.2, 0.3]
    original = balls.copy()
    results = gpuvm.compile(BALLS)(balls=balls, push=namedtuple("Push", "by turns")((1, 2), 5))
    assert results["balls"] is balls
    assert balls["at"].tolist() == [[1, 2]] * 3 and balls["spin"]["turns"].tolist() == [5] * 3
    assert results["before"].shape == (3,) and (results["before"].astype(BALL) == original).all()
    assert results["last"]["spin"]["rate"] == 0.3


def test_structs_by_field(writable_library):
    put, script = writable_library.put, gpuvm.compile(BALLS)
    spin = {"rate": put(np.ones(3)), "turns": put(np.arange(3, dtype=np.int32))}
    balls = {"at": put(np.zeros((3, 2), np.float32)), "spin": spin}
    results = script(balls=balls, **{"push.by": (1, 2), "push.turns": 5})
    assert_same(spin["turns"], [5, 6, 7], np.int32)
    assert_same(results["before"]["spin"]["turns"], [0, 1, 2], np.int32)
    with pytest.raises(gpuvm.InputError, match="`push` .* `turns`"):
        script(balls=balls, push={"by": (1, 2)})


def test_a_struct_of_vectors_keeps_their_axis_in_its_fields():
    p = gpuvm.compile("struct P { at: vec3, v: vec3 }; out p: P[5]")()["p"]
    assert (p.shape, p["v"].shape) == ((5,), (5, 3))


def test_a_trap_has_its_place_and_spoils_nothing(tier):
    script = gpuvm.compile(PICK, name="pick.gs", tier=tier)
    with pytest.raises(gpuvm.Trap, match=r"pick.gs:4: .*-1.* \(item 2\)") as caught:
        script(x=[5, 6], at=[0, 1, -1, 2])
    for trap in [caught.value, pickle.loads(pickle.dumps(caught.value))]:
        assert (trap.script, trap.line, trap.item) == ("pick.gs", 4, (2,))
    assert_same(script(x=[5, 6], at=[1, 0])["y"], [6, 5], np.float32)


def test_a_compile_error_is_rendered_and_the_same_twice():
    texts = set()
    for _ in range(2):
        with pytest.raises(
            gpuvm.CompileError, match=r"(?s)script:2.*y = nowhere.*\^\^\^"
        ) as caught:
            gpuvm.compile("out y: f32\ny = nowhere")
        texts.add(str(caught.value))
    assert len(texts) == 1


def test_a_trap_names_its_iteration(tier):
    source = "for t in 3..9 { parallel i in 0..2 { assert(t + i < 6) } }"
    with pytest.raises(gpuvm.Trap, match=r"\(item 1, iteration 5\)") as caught:
        gpuvm.compile(source, tier=tier)()
    assert caught.value.iteration == (5,)


def test_warnings_and_printing_go_through_python(capsys):
    with pytest.warns(gpuvm.CompileWarning, match="order"):
        gpuvm.compile("out h: i32[2]; parallel i in 0..9 { h[i % 2] += 1; h[i % 2] max= 1 }")
    gpuvm.compile('param k = 1; print("k = {}", k)')(k=7)
    assert capsys.readouterr().out == "k = 7\n"


def test_fuel_and_timeout(tier):
    with pytest.raises(gpuvm.Trap, match="fuel"):
        gpuvm.compile(ENDLESS, tier=tier, fuel=100)()
    with pytest.raises(gpuvm.Timeout):
        gpuvm.compile(ENDLESS, tier=tier, fuel=10**9, timeout=0.05)()


def test_a_memory_budget():
    assert len(gpuvm.compile("out y: f32[1000]", memory=4000)()["y"]) == 1000
    with pytest.raises(gpuvm.InputError, match="`y`"):
        gpuvm.compile("out y: f32[1000]", memory=3999)()


def test_bad_options(monkeypatch, tmp_path):
    for name, value in [("tier", "gpu"), ("fuel", -1), ("timeout", "1"), ("device", 0.5), ("x", 1)]:
        with pytest.raises(gpuvm.InputError, match=name):
            gpuvm.compile("", **{name: value})
    with pytest.raises(gpuvm.DeviceError):
        copier(tier="jit", device=999)(x=[1])
    with pytest.raises(gpuvm.InputError, match="missing.gs"):
        gpuvm.load(tmp_path / "missing.gs")
    monkeypatch.setenv("GPUVM_TIER", "quick")
    with pytest.raises(gpuvm.InputError, match="GPUVM_TIER"):
        gpuvm.eval("1")


def test_a_batch_has_its_errors_in_place(library, programs):
    pick, x = gpuvm.compile(PICK), library.put(np.float32([5, 6]))
    results = gpuvm.run_batch(
        [
            (pick, {"x": x, "at": [1]}),
            (pick, {"x": x, "at": [2]}),
            (copier(fast_math=True), {"x": x}),
            (pick, {"x": x}),
            (pick, {"x": x, "at": [0], "y": "here"}),
            (gpuvm.load(programs / "fitness.gs"), DATA | {"model": FORMULAS}),
        ]
    )
    assert_same(results[0]["y"], [6], np.float32)
    assert_same(results[2]["y"], [5, 6], np.float32)
    assert_same(results[5]["loss"], LOSSES)
    errors = [type(results[index]) for index in (1, 3, 4)]
    assert errors == [gpuvm.Trap, gpuvm.InputError, gpuvm.InputError]
    assert gpuvm.run_batch([]) == []
    with pytest.raises(gpuvm.InputError, match=r"calls\[0\]"):
        gpuvm.run_batch([pick])


def test_a_pickle_holds_bytecode_and_options(programs):
    fitness = gpuvm.load(programs / "fitness.gs", tier="cpu")
    stored = pickle.dumps((fitness, fitness.bodies("model", FORMULAS)))
    assert b"parallel" not in stored
    script, models = pickle.loads(stored)
    assert_same(script(model=models, **DATA)["loss"], LOSSES)
    assert pickle.loads(stored)[0] is script
    with pytest.raises(gpuvm.Trap, match="fuel"):
        pickle.loads(pickle.dumps(gpuvm.compile("while true { }", fuel=5, timeout=60)))()


def test_version_1_pickles_load_for_good():
    script, models = pickle.loads(Path(__file__).with_name("version-1.pickle").read_bytes())
    assert_same(script(model=models, **DATA)["loss"], LOSSES)
    restore, (version, bytecode, *options) = script.__reduce__()
    assert options == ["cpu", False, 1000, 60.0, 4096, 0]
    with pytest.raises(gpuvm.CompileError, match="format 99"):
        restore(99, bytecode, *options)
    with pytest.raises(gpuvm.CompileError):
        restore(version, bytecode[:-9], *options)


def test_shapes_follow_the_params_that_size_them():
    script = gpuvm.compile(
        "param k: i32; param m = 1; out y: i32[2 * m]; parallel i in 0..2 * m { y[i] = k }"
    )
    for k, m in [(1, 1), (2, 1), (2, 3), (np.array(5), 3), (5, np.array(2)), (5, np.array(1))]:
        assert_same(script(k=k, m=m)["y"], [k] * 2 * int(m), np.int32)
    assert_same(script(None, k=7)["y"], [7, 7], np.int32)
    with pytest.raises(gpuvm.InputError, match="by name"):
        script({}, 7)


def test_pickled_bodies_run_though_new_ones_like_them_are_refused():
    stored = (Path(__file__).parent / "version-1-bodies.pickle").read_bytes()
    script, f, g = pickle.loads(stored)
    for copies in [(script, f, g), pickle.loads(pickle.dumps((script, f, g)))]:
        results = copies[0](f=copies[1], g=copies[2])
        assert_same(results["y"], [5, 1410065408, 7, 1, 1, 1410065408, 49], np.int32)
        assert_same(results["z"], [0, 1, 9.5], np.float32)
    for text in ["{ return k ^ 2 }", "10**10"]:
        assert text in f._texts
        with pytest.raises(gpuvm.CompileError):
            script.bodies("f", [text])


def test_a_compile_error_has_its_diagnostics_as_data(tmp_path):
    def diagnostics(make, *arguments, **options):
        with pytest.raises(gpuvm.CompileError) as caught:
            make(*arguments, **options)
        assert pickle.loads(pickle.dumps(caught.value)).diagnostics == caught.value.diagnostics
        return caught.value.diagnostics

    assert diagnostics(gpuvm.compile, "out é: f32\né = sqtr(2)\né = q", name="a.gs") == (
        ("unknown name `sqtr`", "a.gs", 2, 5, "error", ("did you mean `sqrt`?",), None),
        ("unknown name `q`", "a.gs", 3, 5, "error", (), None),
    )
    (tmp_path / "inner.gs").write_text("\n\nconst K = q")
    (tmp_path / "outer.gs").write_text('use "inner.gs"')
    (inner,) = diagnostics(gpuvm.compile, 'use "outer.gs"; out y: f32', folder=tmp_path)
    assert (inner.file.endswith("inner.gs"), inner.line, inner.column) == (True, 3, 11)
    (tmp_path / "bad.gvm").write_bytes(b"junk")
    assert diagnostics(gpuvm.load, tmp_path / "bad.gvm")[0][2:4] == (0, 0)
    assert diagnostics(gpuvm.eval, "1 + wide", {"width": 1})[0][1:4] == ("formula", 1, 5)

    script = gpuvm.compile("extern fn f[m](x: f32) -> f32; out y: f32; y = f[0](1)")
    found = diagnostics(script.bodies, "f", ["x", "x +\n y"] * 100)
    assert [it[1:4] + (it.body,) for it in found] == [
        (f"f[{k}]", 2, 2, k) for k in range(1, 200, 2)
    ]
