//! `gpuvm run --frames`. `python/tests/test_animation.py` reads its images with Pillow.

use std::fs;

use serde_json::json;

use super::{Folder, Printed, cases, same};
use crate::ensure;
use crate::harness::{EMULATED_GPU, Outcome, Suite};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    cases!(suite: frames_carry_their_state, frames_that_fail_lose_nothing, frame_mistakes_are_explained);
    suite.add_on(
        &Target::ALL[1..],
        "cli/frames keep their state on the GPU",
        state_stays_on_the_gpu,
    );
    #[cfg(target_os = "linux")]
    cases!(suite: frames_that_are_interrupted_lose_nothing, frames_outnumber_the_open_files);
}

const COUNTER: &str = "param frame: i32
param n = 2
param fails = -1
inout sums: i32[n]
inout runs: i32
out picture: f32[1, n]
assert(frame != fails, \"it fails\")
parallel i in 0..n { sums[i] += frame + i; picture[0, i] = 0.5 }
runs += 1";

fn frames_carry_their_state(folder: &Folder) -> Outcome {
    folder.write("c.gs", COUNTER)?;
    let run = |options: &str| folder.json(&format!("run c.gs -o a.gif {options}"));
    same(run("--frames 5")?, json!({"sums": [10, 15], "runs": 5}))?;
    run("--frames 3 -o sums=s%02d.csv -o sums=last.npy")?;
    same(
        [folder.read("s00.csv")?, folder.read("s02.csv")?],
        ["sums\n0\n1\n", "sums\n3\n6\n"].map(String::from),
    )?;
    // Going on from the saved state gives what one run does, and may update that in place.
    run("--frames 2 -p frame=3 -i sums=last.npy -o sums=last.npy -o runs=r%d.csv")?;
    same(folder.json("eval last -i last.npy")?, json!({"result": [10, 15]}))?;
    same(&*folder.read("r4.csv")?, "runs\n2\n")
}

fn state_stays_on_the_gpu(target: Target) -> Outcome {
    target.options()?;
    let folder = Folder::new()?;
    folder.write("c.gs", COUNTER)?;
    let line =
        format!("run c.gs --frames 3 -o a.gif -o sums=%d.csv --stats --tier {}", target.tier);
    let mut command = folder.command(&line);
    if target.emulated {
        command.env(EMULATED_GPU, "1").args(["--device", &usize::MAX.to_string()]);
        command.env("GPUVM_CACHE_DIR", folder.path("cache"));
    }
    let Printed { stdout, stderr } = Printed::of(command.output()?, &line, 0)?;
    ensure!(stderr.contains("inout arrays kept on the GPU: 2"), "{stderr}");
    same([&*stdout, &*folder.read("1.csv")?], ["runs = 3\n", "sums\n1\n3\n"])
}

/// Runs `fail` among existing outputs, which must stay as they were, with no new file beside them.
fn loses_nothing(folder: &Folder, fail: impl FnOnce(&str) -> Outcome) -> Outcome {
    folder.write("c.gs", COUNTER)?;
    let files = ["a.gif", "a.png", "0.png", "1.png", "s.npy"];
    files.iter().try_for_each(|file| folder.write(file, "old"))?;
    let count = fs::read_dir(folder.path(""))?.count();
    fail("run c.gs --tier cpu -o a.gif -o a.png -o %d.png -o sums=s.npy")?;
    files.iter().try_for_each(|file| same(&*folder.read(file)?, "old"))?;
    same(fs::read_dir(folder.path(""))?.count(), count)
}

fn frames_that_fail_lose_nothing(folder: &Folder) -> Outcome {
    loses_nothing(folder, |line| {
        folder.fails(&format!("{line} --frames 9 -p fails=4"), 1, "stopped in frame 4")?;
        folder.fails(&format!("{line} --frames 9 -o picture=5.png"), 2, "two outputs go there")
    })
}

#[cfg(target_os = "linux")]
fn frames_that_are_interrupted_lose_nothing(folder: &Folder) -> Outcome {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    loses_nothing(folder, |line| {
        let count = || Outcome::Ok(fs::read_dir(folder.path(""))?.count());
        let before = count()?;
        let mut command = folder.command(&format!("{line} --frames 20000"));
        // SAFETY: `signal` may be called between `fork` and `exec`.
        unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
        let mut child = command.stderr(std::process::Stdio::null()).spawn()?;
        while count()? < before + 6 && child.try_wait()?.is_none() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        ensure!(child.try_wait()?.is_none(), "it ended by itself");
        // SAFETY: `kill` takes no pointers, and the child has not been reaped, so the id is its own.
        unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
        same(child.wait()?.signal(), Some(libc::SIGINT))
    })
}

#[cfg(target_os = "linux")]
fn frames_outnumber_the_open_files(folder: &Folder) -> Outcome {
    folder.write("c.gs", COUNTER)?;
    let line = "run c.gs --tier cpu --frames 100 -o runs=%d.csv";
    Printed::of(folder.command_after("ulimit -n 32", line).output()?, line, 0)?;
    same(&*folder.read("99.csv")?, "runs\n100\n")
}

fn frame_mistakes_are_explained(folder: &Folder) -> Outcome {
    folder.write("c.gs", COUNTER)?;
    folder.write("grows.gs", "param frame = 0; out p: f32[1, frame + 1]")?;
    folder.write("deepens.gs", "param frame = 0; out p: i32[1, 1]; p[0, 0] = 255 + frame")?;
    folder.write("unsized.gs", "inout p: f32[h, w]")?;
    folder.write("undeclared.gs", "out p: i32; p = frame")?;
    folder.write("flag.gs", "param frame = false")?;
    folder.prints("run grows.gs --frames 3 -o g%d.png", "")?;
    folder.prints("run grows.gs -o g.gif", "")?;
    [
        ("c.gs --frames 0", "expected at least 1"),
        ("c.gs --fps 30", "--frames"),
        ("c.gs --frames 2 --fps 0", "from 0.01 to 1000"),
        ("c.gs --frames 2 --fps 60 -o a.gif", "at most 50 frames a second"),
        ("c.gs --frames 2 -o a.jpg", "number the files"),
        ("c.gs --frames 2 -o absent/%d.png", "there is no folder"),
        ("c.gs --frames 2 -p frame=-1", "must be whole, and 0 or more"),
        ("c.gs --frames 2 -p frame=2147483647", "cannot count to 2147483648"),
        ("flag.gs --frames 3", "cannot count to 2"),
        ("c.gs grows.gs --frames 2", "--frames takes one script"),
        ("grows.gs --frames 2 -o a.gif", "has the shape [1, 2], but the first has [1, 1]"),
        ("deepens.gs --frames 2 -o a.png", "make it `u16`"),
        ("undeclared.gs --frames 2", "declare it: `param frame = 0`"),
        ("unsized.gs --frames 2 -o a.gif", "the input `p` (f32[_, _]) is missing"),
        ("unsized.gs --frames 2 -i g1.png -o g1.png", "whose contents would be lost"),
        ("unsized.gs --frames 2 -i g1.png -o g%d.png", "whose contents would be lost"),
        ("unsized.gs -i g.gif", "a GIF can be written, but not read"),
    ]
    .iter()
    .try_for_each(|(arguments, cause)| folder.fails(&format!("run {arguments}"), 2, cause))?;
    let warning = folder.run("run double.gs -i x.csv --frames 2", 0)?.stderr;
    ensure!(warning.contains("every frame is the same"), "{warning}");
    Ok(())
}
