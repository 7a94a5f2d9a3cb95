"""`gpuvm run --frames`, whose files Pillow reads back. `tests/src/cli/frames.rs` has its failures."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageSequence

import gpuvm

# A bar that moves, over a ramp. With 4 channels, all else is clear.
BAR = """param frame = 0
param channels = 3
out picture: u8[6, 9, channels]
parallel y in 0..6, x in 0..9, c in 0..channels {
    let is_alpha = channels % 2 == 0 and c == channels - 1
    let is_bar = x == frame
    picture[y, x, c] = if is_alpha { 255 * i32(is_bar) } else { 20 * y + 40 * c + 50 * i32(is_bar) }
}"""


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments):
        (tmp_path / "toy.gs").write_text(source)
        line = [sys.executable, "-m", "gpuvm", "run", "toy.gs", *arguments]
        subprocess.run(line, cwd=tmp_path, check=True)

    return run


def read(path, mode):
    """Each frame as it is shown, and its milliseconds."""
    with Image.open(path) as image:
        assert image.info["loop"] == 0
        frames = ImageSequence.Iterator(image)
        return zip(
            *[(np.array(it.convert(mode)), it.info["duration"]) for it in frames], strict=True
        )


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_every_format_has_every_frame(run, tmp_path, mode):
    outputs = ["-o", "a.gif", "-o", "a.png", "-o", "%03d.png", "-o", "{}-%d.npy"]
    run(BAR, "--frames", "7", "--fps", "30", "-p", f"channels={len(mode)}", *outputs)
    script = gpuvm.compile(BAR)
    expected = np.array([script(frame=k, channels=len(mode))["picture"] for k in range(7)])
    numbered = [np.array(Image.open(tmp_path / f"{k:03}.png")) for k in range(7)]
    assert np.array_equal(np.reshape(numbered, expected.shape), expected)
    assert np.array_equal([np.load(tmp_path / f"toy-{k}.npy") for k in range(7)], expected)

    frames, durations = read(tmp_path / "a.png", mode)
    assert np.array_equal(np.reshape(frames, expected.shape), expected)
    assert durations == pytest.approx([1000 / 30] * 7)

    frames, durations = read(tmp_path / "a.gif", mode)
    frames = np.reshape(frames, expected.shape)
    is_shown = expected[..., -1:] > 0 if "A" in mode else True
    assert np.array_equal(frames * is_shown, expected * is_shown)
    assert np.array_equal(frames[..., -1], expected[..., -1])
    assert durations == (30, 40, 30, 30, 40, 30, 30)


def test_a_gif_of_many_colours_is_near_and_has_no_holes(run, tmp_path):
    source = """param frame = 0
    out picture: vec4[120, 160]
    parallel y in 0..120, x in 0..160 {
        let colour = vec3(x / 160, y / 120, frame / 4) * f32(x > 40)
        picture[y, x] = vec4(colour, f32(x + y != frame))
    }"""
    run(source, "--frames", "3", "-o", "a.gif")
    frames, _ = read(tmp_path / "a.gif", "RGBA")
    for number, frame in enumerate(frames):
        expected = 255 * gpuvm.compile(source)(frame=number)["picture"]
        assert np.array_equal(frame[..., 3], expected[..., 3])
        error = abs(frame - expected)[expected[..., 3] > 0]
        assert error.mean() < 3
        assert error.max() < 40


def test_sixteen_bits_are_kept(run, tmp_path):
    source = "param frame = 0; out p: i32[1, 1]; p[0, 0] = 300 - 100 * frame"
    run(source, "--frames", "3", "--fps", "0.5", "-o", "a.apng")
    frames, durations = read(tmp_path / "a.apng", "I")
    assert (np.ravel(frames).tolist(), durations) == ([300, 200, 100], (2000,) * 3)


def test_one_run_writes_a_still_gif(run, tmp_path):
    run(BAR, "-o", "a.gif")
    with Image.open(tmp_path / "a.gif") as image:
        assert image.n_frames == 1
        assert np.array_equal(image.convert("RGB"), gpuvm.compile(BAR)()["picture"])


def test_the_example_carries_its_state(run, tmp_path, programs, tier):
    source = (programs / "ripples.gs").read_text()
    run(source, "--frames", "14", "-p", "size=24", "--tier", tier, "-o", "a.png")
    script, state = gpuvm.compile(source), np.zeros((2, 24, 24), np.float32)
    frames, _ = read(tmp_path / "a.png", "RGB")
    assert len(frames) == 14
    for number, frame in enumerate(frames):
        picture = script(frame=number, size=24, height=state[0], speed=state[1])["picture"]
        assert np.array_equal(frame, np.floor(picture.astype(float) * 255 + 0.5))
