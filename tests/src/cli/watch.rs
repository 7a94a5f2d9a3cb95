//! `gpuvm watch`, with files that change under it.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::{DOUBLE, Folder, cases, same};
use crate::ensure;
use crate::harness::{EMULATED_GPU, Outcome, Suite};
use crate::target::Target;

/// A line that has not come by then never will.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn register(suite: &mut Suite) {
    cases!(suite:
        watch_sees_every_way_of_saving, watch_keeps_the_last_good_output, watch_reads_only_what_changed,
        watch_follows_libraries, watch_cancels_a_long_run, watch_refuses_what_no_edit_can_mend,
    );
    #[cfg(unix)]
    cases!(suite: watch_follows_a_link, watch_ends_on_ctrl_c);
    suite.add_on(&Target::ALL[1..], "cli/watch_keeps_inputs_on_the_gpu", inputs_stay_on_the_gpu);
}

struct Watch {
    child: Child,
    /// Standard output and standard error, in the order that they were written.
    lines: Receiver<String>,
}

impl Watch {
    fn start(mut command: Command) -> Outcome<Self> {
        let (reader, writer) = std::io::pipe()?;
        let child =
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        Ok(Self { child, lines: lines_of(reader) })
    }

    /// All that it prints, up to a line that holds `end`.
    fn until(&self, end: &str) -> Outcome<String> {
        let mut text = String::new();
        while !text.contains(end) {
            let line = self.lines.recv_timeout(PATIENCE);
            text += &(line.map_err(|_| format!("`{end}` never came after:\n{text}"))? + "\n");
        }
        Ok(text)
    }

    /// Waits for a run that prints `expected`, and gives what that printed. On a busy machine, a
    /// save that takes two steps may start a run between them.
    fn shows(&self, expected: &str) -> Outcome<String> {
        let text = self.until(expected)?;
        Ok(text + &self.until("waiting for a change")?)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn lines_of(reader: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = mpsc::channel();
    let mut all = BufReader::new(reader).lines().map_while(Result::ok);
    std::thread::spawn(move || all.try_for_each(|line| sender.send(line)));
    lines
}

impl Folder {
    /// Replaces a file in one step.
    fn save(&self, name: &str, contents: &str) -> Outcome {
        self.write(".saving", contents)?;
        Ok(fs::rename(self.path(".saving"), self.path(name))?)
    }
}

fn says(text: String, expected: &str) -> Outcome {
    ensure!(text.contains(expected), "it does not say `{expected}`:\n{text}");
    Ok(())
}

fn watch_sees_every_way_of_saving(folder: &Folder) -> Outcome {
    let script = |value: u32| format!("out y: i32\ny = {value}");
    folder.write("a.gs", script(1))?;
    let watch = Watch::start(folder.command("watch a.gs"))?;
    watch.shows("y = 1")?;
    folder.write("a.gs", script(2))?;
    says(watch.shows("y = 2")?, "==> a.gs has changed")?;
    for value in [3, 4] {
        folder.save("a.gs", &script(value))?;
        watch.shows(&format!("y = {value}"))?;
    }
    fs::rename(folder.path("a.gs"), folder.path("a.gs~"))?;
    folder.write("a.gs", script(5))?;
    watch.shows("y = 5")?;
    fs::remove_file(folder.path("a.gs"))?;
    watch.shows("cannot read a.gs")?;
    (6..=9).try_for_each(|value| folder.save("a.gs", &script(value)))?;
    watch.shows("y = 9").map(drop)
}

#[cfg(unix)]
fn watch_follows_a_link(folder: &Folder) -> Outcome {
    fs::create_dir(folder.path("real"))?;
    folder.write("real/x.csv", "x\n4\n")?;
    std::os::unix::fs::symlink("real/x.csv", folder.path("link.csv"))?;
    let watch = Watch::start(folder.command("watch double.gs -i link.csv"))?;
    watch.shows("total = 4")?;
    folder.save("real/x.csv", "x\n5\n")?;
    watch.shows("total = 5").map(drop)
}

fn watch_keeps_the_last_good_output(folder: &Folder) -> Outcome {
    let watch = Watch::start(folder.command("watch double.gs -i x=later.csv -o y.csv --json"))?;
    watch.shows(r#"{"error":"cannot read later.csv"#)?;
    folder.save("later.csv", "x\n1\n")?;
    watch.shows(r#"{"total":1.0}"#)?;
    for (name, contents, error) in [
        ("double.gs", "out y: f32[1]\ny[0] = z", "double.gs:2:8"),
        ("double.gs", &DOUBLE.replace("k * x[i]", "x[i + 1]"), "index 1 is outside"),
        ("later.csv", "x\n1\nmany\n2\n", "is not a number"),
    ] {
        folder.save(name, contents)?;
        says(watch.shows(error)?, "==> failed")?;
        same(&*folder.read("y.csv")?, "y\n2.0\n")?;
    }
    folder.save("double.gs", DOUBLE)?;
    folder.save("later.csv", "x\n3\n")?;
    watch.shows(r#"{"total":3.0}"#)?;
    same(&*folder.read("y.csv")?, "y\n6.0\n")
}

const MODEL: &str = "in x: f32[n]
    inout w: f32[1]
    extern fn f(x: f32) -> f32
    out total: f32
    parallel i in 0..n { total += w[0] * f(x[i]) }
    w[0] = 0";
const MODEL_ARGUMENTS: &str = "watch model.gs -i x.csv -i w.csv -f f=@f.txt -o w=w.npy --stats";

fn add_model(folder: &Folder) -> Outcome {
    folder.write("model.gs", MODEL)?;
    folder.write("w.csv", "w\n2\n")?;
    folder.write("f.txt", "x")
}

/// Each run starts from the `inout` array of the file, and not from what the last run left.
fn watch_reads_only_what_changed(folder: &Folder) -> Outcome {
    add_model(folder)?;
    let watch = Watch::start(folder.command(&format!("{MODEL_ARGUMENTS} --tier cpu")))?;
    says(watch.shows("total = 7")?, "inputs: 2 arrays read, 0 kept, 0 on the GPU")?;
    let widened = MODEL.replace("x: f32[n]", "x: f64[n]").replace("f(x[i])", "f(f32(x[i])) * 10");
    for (name, contents, total, inputs) in [
        ("f.txt", "x + 1", "total = 11", "0 arrays read, 2 kept"),
        ("w.csv", "w\n4\n", "total = 22", "1 array read, 1 kept"),
        ("model.gs", &MODEL.replace("+=", "-="), "total = -22", "0 arrays read, 2 kept"),
        ("model.gs", &widened, "total = 220", "1 array read, 1 kept"),
    ] {
        folder.write("unrelated.txt", contents)?;
        folder.save(name, contents)?;
        let text = watch.until("waiting for a change")?;
        ensure!(text.starts_with(&format!("==> {name} has changed\n{total}")), "it said:\n{text}");
        says(text, inputs)?;
    }
    Ok(())
}

fn inputs_stay_on_the_gpu(target: Target) -> Outcome {
    let folder = super::sample_folder()?;
    add_model(&folder)?;
    let mut command = folder.command(&format!("{MODEL_ARGUMENTS} --tier {}", target.tier));
    if target.emulated {
        command.env(EMULATED_GPU, "1").args(["--device", &usize::MAX.to_string()]);
        command.env("GPUVM_CACHE_DIR", folder.path("cache"));
    }
    let watch = Watch::start(command)?;
    says(watch.shows("total = 7")?, "inputs: 2 arrays read, 0 kept, 1 on the GPU")?;
    folder.save("model.gs", &MODEL.replace("+=", "-="))?;
    says(watch.shows("total = -7")?, "inputs: 0 arrays read, 2 kept, 1 on the GPU")?;
    folder.save("x.csv", "x\n10\n20\n30\n")?;
    says(watch.shows("total = -120")?, "inputs: 1 array read, 1 kept, 1 on the GPU")
}

fn watch_follows_libraries(folder: &Folder) -> Outcome {
    let inner = |value: u32| format!("fn inner() -> i32 {{ return {value} }}");
    fs::create_dir(folder.path("lib"))?;
    folder.write("lib/outer.gs", "use \"inner.gs\"\nfn outer() -> i32 { return inner() + 100 }")?;
    folder.write("a.gs", "use \"lib/outer.gs\"\nout y: i32\ny = outer()")?;
    let watch = Watch::start(folder.command("watch a.gs"))?;
    says(watch.shows("inner.gs")?, "==> failed")?;
    for value in [1, 2] {
        folder.save("lib/inner.gs", &inner(value))?;
        says(watch.shows(&format!("y = 10{value}"))?, "inner.gs has changed")?;
    }
    Ok(())
}

const ENDLESS: &str = "out y: u32[1]
    print(\"started\")
    parallel i in 0..1 { while y[i] != 1 { y[i] += 2 } }";

fn watch_cancels_a_long_run(folder: &Folder) -> Outcome {
    folder.write("a.gs", ENDLESS)?;
    let watch = Watch::start(folder.command("watch a.gs --timeout 100"))?;
    watch.until("started")?;
    folder.save("a.gs", &ENDLESS.replace("+= 2", "+= 1"))?;
    let text = watch.shows("y: u32[1] = [1]")?;
    ensure!(!text.contains("error"), "it said:\n{text}");
    Ok(())
}

#[cfg(unix)]
fn watch_ends_on_ctrl_c(folder: &Folder) -> Outcome {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    for (script, state) in [(ENDLESS, "started"), ("out y: i32", "waiting for a change")] {
        folder.write("a.gs", script)?;
        let mut command = folder.command("watch a.gs --timeout 100");
        // SAFETY: `signal` may be called between `fork` and `exec`.
        unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
        let mut watch = Watch::start(command)?;
        watch.until(state)?;
        // SAFETY: the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(watch.child.id() as i32, libc::SIGINT) };
        while watch.lines.recv_timeout(PATIENCE).is_ok() {}
        watch.child.kill()?;
        same(watch.child.wait()?.signal(), Some(libc::SIGINT))?;
    }
    Ok(())
}

fn watch_refuses_what_no_edit_can_mend(folder: &Folder) -> Outcome {
    for (line, cause) in [
        ("watch absent.gs", "cannot read absent.gs"),
        ("watch double.gs -i x.csv -o ./x.csv", "cannot write ./x.csv: it is watched"),
    ] {
        let mut watch = Watch::start(folder.command(line))?;
        watch.until(cause)?;
        while watch.lines.recv_timeout(PATIENCE).is_ok() {}
        watch.child.kill()?;
        same(watch.child.wait()?.code(), Some(2))?;
    }
    same(&*folder.read("x.csv")?, "x\n1\n2.5\n")
}
