//! The kernel cache, seen by counting what a GPU is asked to do. A new GPU on a folder that an
//! earlier one has used is what a second process would be.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, SystemTime};

use gpuvm::internal::{CacheSettings, KernelStats, install_cached_driver};
use gpuvm::{Array, Inputs, Options, Script, Tier};

use super::driver::{Counts, Emulator};
use crate::ensure;
use crate::harness::{self, EMULATED_GPU, Outcome, Stop, Suite};

/// What a small kernel counts for against a limit.
const SMALL: u64 = 64 << 10;

pub fn register(suite: &mut Suite) {
    macro_rules! cases {
        ($($case:ident),* $(,)?) => {$(
            suite.add(concat!("cache/", stringify!($case)), || {
                $case(&tempfile::tempdir()?.path().join("caches/gpuvm"))
            });
        )*};
    }
    cases!(
        threads_and_scripts_share_one_compile,
        idle_kernels_are_bounded_and_unloaded_elsewhere,
        a_second_gpu_compiles_nothing,
        a_stage_on_another_line_is_not_compiled_again,
        whatever_changes_the_code_changes_the_key,
        a_damaged_entry_is_a_miss_and_is_mended,
        a_refused_image_is_compiled_again,
        a_failed_build_leaves_nothing_behind,
        a_folder_that_cannot_be_made_is_a_miss,
        what_others_can_write_is_not_loaded,
        what_others_own_is_not_loaded,
        the_least_recently_used_entry_goes_first,
        eight_processes_share_a_folder,
        short_processes_leave_the_interpreter_there,
        a_process_that_cannot_write_still_runs,
        the_command_shows_and_clears_only_entries,
    );
}

struct Gpu {
    options: Options,
    counts: Arc<Counts>,
}

impl Gpu {
    fn new(emulator: Emulator, settings: &CacheSettings) -> Self {
        let (counts, mut options) = (emulator.counts(), Options::default());
        options.device = install_cached_driver(Box::new(emulator), settings);
        options.tier = Tier::Jit;
        Self { options, counts }
    }

    fn on(folder: &Path) -> Self {
        Self::new(Emulator::new(75), &settings(folder))
    }

    /// Runs a script from [`adding`], and checks its result.
    fn run(&self, script: &Script, addend: i32) -> Outcome<KernelStats> {
        let outputs = script.run(&Inputs::new(), &self.options)?;
        let y = outputs.get("y").and_then(Array::as_slice::<i32>);
        ensure!(y == Some(&[addend, addend + 1]), "adding {addend} gave {y:?}");
        Ok(outputs.stats().kernels)
    }

    /// Runs a new script, and says whether that took a compile.
    fn compiles(&self, addend: i32) -> Outcome<bool> {
        let before = self.counts.compiles.load(SeqCst);
        self.run(&script(addend)?, addend)?;
        Ok(self.counts.compiles.load(SeqCst) > before)
    }
}

fn settings(folder: &Path) -> CacheSettings {
    CacheSettings { folder: Some(folder.into()), ..CacheSettings::default() }
}

/// The addend is in a function that the stage reaches only through another.
fn adding(addend: i32) -> String {
    format!(
        "out y: i32[2]
        fn inner(i: i32) -> i32 {{ return i + {addend} }}
        fn outer(i: i32) -> i32 {{ return inner(i) }}
        parallel i in 0..2 {{ y[i] = outer(i) }}"
    )
}

fn script(addend: i32) -> gpuvm::Result<Script> {
    Script::compile("add.gs", &adding(addend))
}

fn a_stage_on_another_line_is_not_compiled_again(folder: &Path) -> Outcome {
    let gpu = Gpu::on(folder);
    let moved = Script::compile("add.gs", &format!("# A comment.\n{}", adding(1)))?;
    let (first, second) = (gpu.run(&script(1)?, 1)?, gpu.run(&moved, 1)?);
    ensure!((first.compiled, second.compiled) == (1, 1), "{first:?}, and then {second:?}");
    Ok(())
}

fn files(folder: &Path) -> Outcome<Vec<PathBuf>> {
    Ok(fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<std::io::Result<_>>()?)
}

/// Caches a kernel, and gives its file.
fn fill(gpu: &Gpu, folder: &Path, addend: i32) -> Outcome<PathBuf> {
    let before = files(folder).unwrap_or_default();
    ensure!(gpu.compiles(addend)?, "a new kernel was not compiled");
    Ok(files(folder)?.into_iter().find(|file| !before.contains(file)).ok_or("no new entry")?)
}

fn threads_and_scripts_share_one_compile(_: &Path) -> Outcome {
    let mut slow = Emulator::new(75);
    slow.tamper = |ptx| {
        thread::sleep(Duration::from_millis(100));
        ptx.into()
    };
    let (gpu, start) = (Gpu::new(slow, &CacheSettings::default()), Barrier::new(4));
    thread::scope(|scope| {
        let ask = || {
            start.wait();
            gpu.compiles(5)
        };
        let threads = [(); 4].map(|()| scope.spawn(ask));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no panic").map(drop))
    })?;
    ensure!(!gpu.compiles(5)?, "the kernel went with the scripts");
    let counts = [&gpu.counts.compiles, &gpu.counts.loads].map(|count| count.load(SeqCst));
    ensure!(counts == [1, 1], "compiles and loads: {counts:?}");
    Ok(())
}

fn idle_kernels_are_bounded_and_unloaded_elsewhere(_: &Path) -> Outcome {
    let settings = CacheSettings { idle_bytes: 4 * SMALL, ..CacheSettings::default() };
    let (gpu, held) = (Gpu::new(Emulator::new(75), &settings), script(1)?);
    gpu.run(&held, 1)?;
    for addend in 2..22 {
        ensure!(gpu.compiles(addend)?, "{addend} is new");
        ensure!(gpu.compiles(99)? == (addend == 2), "a kernel in steady use was evicted");
    }
    // Of 22 kernels, one is held and at most four are idle. The watchdog ends an endless wait.
    let unloaders = || gpu.counts.unloaders.lock().expect("no panic").clone();
    while unloaders().len() < 17 {
        thread::sleep(Duration::from_millis(1));
    }
    ensure!(!unloaders().contains(&thread::current().id()), "a run waited for an unload");
    gpu.run(&held, 1)?;
    ensure!(!gpu.compiles(1)?, "a kernel in use was evicted");
    ensure!(gpu.compiles(2)?, "the oldest kernel stayed");
    Ok(())
}

fn a_second_gpu_compiles_nothing(folder: &Path) -> Outcome {
    let source = adding(7) + "\nout sum: i32\nparallel i in 0..2 { sum += y[i] }";
    // Two stages, the interpreter, the fold and the control kernel.
    let kernels = |compiled, read| KernelStats { compiled, read, functions: 0 };
    for expected in [kernels(5, 0), kernels(0, 5)] {
        let (mut gpu, script) = (Gpu::on(folder), Script::compile("sum.gs", &source)?);
        gpu.run(&script, 7)?;
        gpu.options.tier = Tier::Interp;
        let found = gpu.run(&script, 7)?;
        ensure!(found == expected, "expected {expected:?}, found {found:?}");
        ensure!(gpu.counts.compiles.load(SeqCst) == expected.compiled, "the count is wrong");
    }
    ensure!(fs::metadata(folder)?.mode() & 0o777 == 0o700, "the folder is not private");
    for file in files(folder)? {
        ensure!(fs::metadata(&file)?.mode() & 0o777 == 0o600, "{file:?} is not private");
    }
    Ok(())
}

fn whatever_changes_the_code_changes_the_key(folder: &Path) -> Outcome {
    ensure!(Gpu::on(folder).compiles(1)?, "an empty cache gave a kernel");
    ensure!(Gpu::on(folder).compiles(2)?, "an edit went unseen");
    let mut upgraded = Emulator::new(75);
    upgraded.info.driver_version += 10;
    // These two architectures are given the same PTX.
    for other in [upgraded, Emulator::new(80), Emulator::new(90)] {
        let gpu = other.info.clone();
        ensure!(Gpu::new(other, &settings(folder)).compiles(1)?, "{gpu:?} took another's image");
    }
    ensure!(!Gpu::on(folder).compiles(1)?, "the first entry was lost");
    Ok(())
}

fn a_damaged_entry_is_a_miss_and_is_mended(folder: &Path) -> Outcome {
    let other = fill(&Gpu::on(folder), folder, 2)?;
    let entry = fill(&Gpu::on(folder), folder, 1)?;
    let is_mended = |damage: &str| -> Outcome {
        ensure!(Gpu::on(folder).compiles(1)?, "an entry was loaded that is {damage}");
        ensure!(!Gpu::on(folder).compiles(1)?, "an entry that is {damage} stayed so");
        Ok(())
    };
    let whole = fs::read(&entry)?;
    for (damage, bytes) in [
        ("empty", Vec::new()),
        ("cut in its checksum", whole[..9].to_vec()),
        ("a byte short", whole[..whole.len() - 1].to_vec()),
        ("a byte long", [&whole[..], b"\n"].concat()),
        ("changed", [&whole[..whole.len() - 1], b" "].concat()),
        ("another kernel's", fs::read(other)?),
    ] {
        fs::write(&entry, bytes)?;
        is_mended(damage)?;
    }

    File::create(&entry)?.set_len(1 << 30)?;
    is_mended("huge")?;
    let elsewhere = folder.with_file_name("elsewhere");
    fs::rename(&entry, &elsewhere)?;
    symlink(&elsewhere, &entry)?;
    is_mended("a link")?;
    fs::remove_file(&entry)?;
    ensure!(Command::new("mkfifo").arg(&entry).status()?.success(), "mkfifo failed");
    is_mended("a pipe")?;
    fs::remove_file(&entry)?;
    fs::create_dir(&entry)?;
    ensure!(Gpu::on(folder).compiles(1)? && files(folder)?.len() == 2, "a folder was mishandled");
    Ok(())
}

fn a_refused_image_is_compiled_again(folder: &Path) -> Outcome {
    let entry = fill(&Gpu::on(folder), folder, 1)?;
    let (gpu, refused) = (Gpu::on(folder), fs::metadata(&entry)?.ino());
    gpu.counts.refusals.store(1, SeqCst);
    ensure!(gpu.compiles(1)?, "a refused image was not compiled");
    ensure!(fs::metadata(&entry)?.ino() != refused, "a refused image stayed");
    Ok(())
}

fn a_failed_build_leaves_nothing_behind(folder: &Path) -> Outcome {
    let mut broken = Emulator::new(75);
    broken.tamper = |ptx| ptx.replace("ret;", "nonsense;");
    let gpu = Gpu::new(broken, &settings(folder));
    let (held, inputs) = (script(1)?, Inputs::new());
    let errors = [&held, &held, &script(1)?].map(|it| it.run(&inputs, &gpu.options).err());
    ensure!(errors.iter().all(|it| it.is_some() && *it == errors[0]), "errors: {errors:?}");

    let gpu = Gpu::on(folder);
    gpu.counts.refusals.store(1, SeqCst);
    ensure!(gpu.compiles(1).is_err() && !folder.exists(), "a kernel that failed was stored");
    ensure!(gpu.compiles(1)?, "a failure was kept");
    Ok(())
}

fn a_folder_that_cannot_be_made_is_a_miss(folder: &Path) -> Outcome {
    let gpu = Gpu::on(folder);
    gpu.compiles(1)?;
    fs::remove_dir_all(folder)?;
    fill(&gpu, folder, 2)?;

    fs::remove_dir_all(folder)?;
    fs::write(folder, "a file")?;
    for path in [folder, &folder.join("below")] {
        ensure!(Gpu::on(path).compiles(1)?, "{path:?} gave a kernel");
    }
    ensure!(fs::read(folder)? == b"a file", "the file changed");
    Ok(())
}

fn what_others_can_write_is_not_loaded(folder: &Path) -> Outcome {
    let entry = fill(&Gpu::on(folder), folder, 1)?;
    for mode in [0o620, 0o602] {
        fs::set_permissions(&entry, Permissions::from_mode(mode))?;
        ensure!(Gpu::on(folder).compiles(1)?, "a file of mode {mode:o} was loaded");
    }
    for (mode, is_refused) in [(0o770, true), (0o1777, true), (0o500, false), (0o755, false)] {
        fs::set_permissions(folder, Permissions::from_mode(mode))?;
        ensure!(Gpu::on(folder).compiles(1)? == is_refused, "a folder of mode {mode:o}");
        let warns = says(command(folder).arg("cache"))?.contains("other users can write");
        ensure!(warns == is_refused, "`gpuvm cache` is wrong about mode {mode:o}");
    }
    Ok(())
}

fn what_others_own_is_not_loaded(folder: &Path) -> Outcome {
    let entry = fill(&Gpu::on(folder), folder, 1)?;
    let other = fs::metadata(&entry)?.uid() + 1;
    for path in [&entry, folder] {
        chown(path, Some(other), None)
            .map_err(|_| Stop::Skipped("only root can give files away".into()))?;
        ensure!(Gpu::on(folder).compiles(1)?, "another user's {path:?} was loaded from");
    }
    Ok(())
}

fn the_least_recently_used_entry_goes_first(folder: &Path) -> Outcome {
    let settings = CacheSettings { disk_bytes: 3 * SMALL, ..settings(folder) };
    let gpu = || Gpu::new(Emulator::new(75), &settings);
    let mut all = Vec::new();
    for addend in 1..=3 {
        all.push(fill(&gpu(), folder, addend)?);
        let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(addend as u64);
        File::open(&all[all.len() - 1])?.set_modified(long_ago)?;
    }
    all.push(folder.join("notes.kernel"));
    File::create(&all[3])?.set_modified(SystemTime::UNIX_EPOCH)?;

    ensure!(!gpu().compiles(1)?, "an entry went while there was room");
    fill(&gpu(), folder, 4)?;
    let kept: Vec<bool> = all.iter().map(|file| file.exists()).collect();
    ensure!(kept == [true, false, true, true], "kept: {kept:?}");

    let gpu = gpu();
    (5..12).try_for_each(|addend| gpu.compiles(addend).map(drop))?;
    ensure!(files(folder)?.len() == 3 + 1, "the folder holds {:?}", files(folder)?);
    Ok(())
}

fn command(folder: &Path) -> Command {
    let mut command = harness::gpuvm();
    command.env("GPUVM_CACHE_DIR", folder).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A process that runs a script on an emulated GPU.
fn process(folder: &Path) -> Outcome<Command> {
    let path = folder.ancestors().nth(2).ok_or("no scratch folder")?.join("add.gs");
    if !path.exists() {
        fs::write(&path, adding(41))?;
    }
    let mut command = command(folder);
    command.env(EMULATED_GPU, "1").arg("run").arg(path);
    command.args(["--tier", "jit", "--json", "--stats", "--device", &usize::MAX.to_string()]);
    Ok(command)
}

/// All that a command prints. It must succeed.
fn says(command: &mut Command) -> Outcome<String> {
    said(command.output()?)
}

fn said(output: std::process::Output) -> Outcome<String> {
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "it ended with {}:\n{text}", output.status);
    Ok(text)
}

fn short_processes_leave_the_interpreter_there(folder: &Path) -> Outcome {
    let on_gpu = |source: &str, arguments: &[&str]| -> Outcome<Command> {
        let path = folder.ancestors().nth(2).ok_or("no scratch folder")?.join("short.gs");
        fs::write(&path, source)?;
        let mut command = command(folder);
        command.env(EMULATED_GPU, "1").arg("run").arg(path).args(arguments);
        command.args(["--device", &usize::MAX.to_string()]);
        Ok(command)
    };
    // It ends by its time-out, perhaps before it has started the process that holds the lock.
    let endless = "out y: u32[9]; parallel i in 0..9 { while y[i] != 1 { y[i] += 2 } }";
    let lock = folder.join("warming.lock");
    for timeout in ["0.5", "2", "8", "32"].into_iter().take_while(|_| !lock.exists()) {
        on_gpu(endless, &["--timeout", timeout])?.output()?;
    }
    fs::File::open(&lock)?.lock()?;
    let wide = "out y: f64; parallel i in 0..9 { y += f64(i) }";
    let text = says(&mut on_gpu(wide, &["--tier", "interp", "--stats"])?)?;
    ensure!(text.contains("kernels: 0 compiled, 2 read from the cache"), "{text}");
    Ok(())
}

fn eight_processes_share_a_folder(folder: &Path) -> Outcome {
    let children: Outcome<Vec<_>> = (0..8).map(|_| Ok(process(folder)?.spawn()?)).collect();
    for child in children? {
        let text = said(child.wait_with_output()?)?;
        ensure!(text.contains("[41,42]"), "a process said:\n{text}");
    }
    ensure!(files(folder)?.len() == 1, "the folder holds {:?}", files(folder)?);
    let text = says(&mut process(folder)?)?;
    ensure!(text.contains("kernels: 0 compiled, 1 read from the cache"), "a ninth said:\n{text}");
    Ok(())
}

/// A limit on the size of files stands in for a full disk.
fn a_process_that_cannot_write_still_runs(folder: &Path) -> Outcome {
    let text = says(&mut harness::after_shell("ulimit -f 0", &process(folder)?))?;
    ensure!(text.contains("[41,42]") && text.contains("1 compiled"), "it said:\n{text}");
    Ok(())
}

fn the_command_shows_and_clears_only_entries(folder: &Path) -> Outcome {
    let shows = |count: usize| -> Outcome {
        let text = says(command(folder).arg("cache"))?;
        let expected = format!("folder:  {}\nentries: {count}\nsize:    ", folder.display());
        ensure!(text.starts_with(&expected), "`gpuvm cache` said:\n{text}");
        Ok(())
    };
    shows(0)?;
    ensure!(!folder.exists(), "looking made the folder");
    for clear in ["--clear", "clear"] {
        let entry = fill(&Gpu::on(folder), folder, 1)?;
        fs::write(entry.with_extension("x8Kq2z.kernel"), "left by a process that was killed")?;
        fs::write(folder.join("notes.txt"), "not ours")?;
        shows(2)?;
        let text = says(command(folder).args(["cache", clear]))?;
        ensure!(text.starts_with("removed 2 kernels"), "`gpuvm cache {clear}` said:\n{text}");
        ensure!(files(folder)? == [folder.join("notes.txt")], "left: {:?}", files(folder)?);
    }
    let text =
        says(command(Path::new("")).env("HOME", folder).env_remove("XDG_CACHE_HOME").arg("cache"))?;
    ensure!(text.starts_with(&format!("folder:  {}/", folder.display())), "by default:\n{text}");
    Ok(())
}
