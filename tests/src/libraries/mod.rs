//! Libraries as files: what is refused, what is read again, and what a script carries away.
//! What their code computes is tested in `tests/scripts/libraries`.

mod mistakes;
mod objects;

use std::fs;

use gpuvm::{Array, Inputs, Loader, Options, Script};

use crate::ensure;
use crate::folder::Folder;
use crate::harness::{Outcome, Suite};
use crate::target::Target;

/// Registers functions of a [`Folder`] under their own names.
macro_rules! cases {
    ($suite:ident: $($case:ident),* $(,)?) => {
        $($suite.add(concat!("libraries/", stringify!($case)), || $case(&Folder::new()?));)*
    };
}
use cases;

pub fn register(suite: &mut Suite) {
    mistakes::register(suite);
    objects::register(suite);
    cases!(suite:
        the_command_makes_a_library_that_outlives_its_source,
        a_script_carries_only_what_it_reaches,
        an_edit_shows_however_far_away_it_is,
        a_loader_lists_its_files_after_a_failure_too,
        layers_of_diamonds_stay_small,
        source_and_bytecode_of_one_library_do_not_clash,
        a_library_is_known_by_its_source_whatever_release_compiled_it,
        arithmetic_in_a_stored_library_may_wrap,
        any_text_encoding_will_do,
        files_are_counted_and_measured,
        past_its_limits_a_trap_leaves_out_the_caller,
    );
    suite.add_on(Target::ALL, "libraries/a long chain of calls", a_long_chain);
}

impl Folder {
    /// Writes `stem.gvm`, and leaves no source.
    fn precompile(&self, stem: &str, source: &str) -> Outcome {
        let script = Loader::new().compile(&format!("{stem}.gs"), source, self.path(""))?;
        self.write(&format!("{stem}.gvm"), script.to_bytes())
    }

    fn compile(&self, source: &str) -> gpuvm::Result<Script> {
        Loader::new().compile("main.gs", source, self.path(""))
    }

    /// The script that sets `y[i]`, for two items, to `expression`.
    fn script(&self, library: &str, expression: &str) -> gpuvm::Result<Script> {
        self.compile(&format!(
            "use \"{library}\"\nout y: u32[2]\nparallel i in 0..2 {{ y[i] = {expression} }}"
        ))
    }
}

fn expect_on(options: &Options, script: &Script, expected: [u32; 2]) -> Outcome {
    let outputs = script.run(&Inputs::new(), options)?;
    let y = outputs.get("y").and_then(Array::as_slice::<u32>);
    ensure!(y == Some(&expected), "y is {y:?}, not {expected:?}");
    Ok(())
}

fn expect(script: &Script, expected: [u32; 2]) -> Outcome {
    expect_on(&Target::CPU.options()?, script, expected)
}

/// The rounds of a function that is too long to be copied into its callers.
const ROUNDS: usize = 30;

/// A function that does as [`scramble`] does, to `argument`, which may name `x`.
fn large(name: &str, argument: &str, key: u32) -> String {
    let rounds = format!("x = (x ^ (x >> 7)) * {key}; ").repeat(ROUNDS);
    format!("fn {name}(x: u32) -> u32 {{ x = {argument}; {rounds}return x }}\n")
}

fn scramble(x: u32, key: u32) -> u32 {
    (0..ROUNDS).fold(x, |x, _| (x ^ (x >> 7)).wrapping_mul(key))
}

fn the_command_makes_a_library_that_outlives_its_source(folder: &Folder) -> Outcome {
    folder.write("lib/inner.gs", "fn half(x: f32) -> f32 { return x / 2 } # a secret")?;
    folder.write(
        "lib/outer.gs",
        "use \"inner.gs\"\nfn quarter(x: f32) -> f32 { return half(half(x)) }",
    )?;
    folder.write("src/main.gs", "use \"../lib/outer.gvm\"\nout y: f32\ny = quarter(half(8))")?;
    let command = |line| folder.run(line, 0).map(|printed| printed.stdout);
    command("asm lib/outer.gs")?;
    ["lib/inner.gs", "lib/outer.gs"].iter().try_for_each(|it| fs::remove_file(folder.path(it)))?;
    let listing = command("disasm lib/outer.gvm")?;
    ensure!(!listing.contains("secret") && !listing.contains("x / 2"), "it has source:\n{listing}");

    command("asm src/main.gs -o alone.gvm")?;
    let from_source = command("run src/main.gs --json")?;
    fs::remove_dir_all(folder.path("lib"))?;
    for printed in [from_source, command("run alone.gvm --json")?] {
        ensure!(printed.split_whitespace().collect::<String>() == r#"{"y":1.0}"#, "{printed}");
    }
    Ok(())
}

fn a_script_carries_only_what_it_reaches(folder: &Folder) -> Outcome {
    let table = "const IDLE: u32[2] = [1, 2]\nfn idle_small(x: i32) -> u32 { return IDLE[x] }\n";
    folder.precompile("far", &(large("deep", "x", 3) + &large("idle_deep", "x", 5)))?;
    folder.precompile("unreached", &large("idle_apart", "x", 11))?;
    let functions = large("near", "deep(x)", 7) + &large("idle_near", "idle_deep(x)", 9);
    folder.precompile(
        "near",
        &format!("use \"far.gvm\"; use \"unreached.gvm\"\n{table}{functions}"),
    )?;
    let script = folder.script("near.gvm", "near(u32(i + 1))")?;
    let (text, bytes) = (script.disassemble(), script.to_bytes());
    ensure!(!text.to_lowercase().contains("idle"), "it holds more than it reaches:\n{text}");

    let copies = [Script::from_bytes("a.gvm", &bytes)?, Script::assemble("a.gasm", &text)?];
    for copy in &copies {
        expect(copy, [1, 2].map(|x| scramble(scramble(x, 3), 7)))?;
        ensure!(copy.to_bytes() == bytes, "a copy has other bytes");
    }
    Ok(())
}

fn an_edit_shows_however_far_away_it_is(folder: &Folder) -> Outcome {
    folder.write("near.gs", format!("use \"far.gs\"\n{}", large("near", "deep(x)", 7)))?;
    for key in [3, 5, 3] {
        folder.write("far.gs", large("deep", "x", key))?;
        let script = folder.script("near.gs", "near(u32(i + 1))")?;
        expect(&script, [1, 2].map(|x| scramble(scramble(x, key), 7)))?;
    }
    Ok(())
}

fn a_loader_lists_its_files_after_a_failure_too(folder: &Folder) -> Outcome {
    folder.write("main.gs", "use \"a.gs\"\nuse \"b.gs\"\nout y: i32")?;
    folder.write("a.gs", "use \"sub/c.gs\"")?;
    folder.write("b.gs", "use \"a.gs\"")?;
    let expected = ["main.gs", "a.gs", "sub/c.gs", "b.gs"].map(|name| folder.path(name));
    // The last load finds every library in memory.
    for is_there in [false, true, true] {
        let mut loader = Loader::new();
        ensure!(loader.load(folder.path("main.gs")).is_ok() == is_there, "a wrong outcome");
        ensure!(loader.files() == expected, "it lists {:?}", loader.files());
        folder.write("sub/c.gs", "")?;
    }
    Ok(())
}

/// Each library uses both of the layer below, so there are 2^layers routes to the first.
fn layers_of_diamonds_stay_small(folder: &Folder) -> Outcome {
    const LAYERS: usize = 24;
    for side in ["a", "b"] {
        folder.precompile(&format!("{side}0"), &large(&format!("{side}0"), "x", 3))?;
    }
    for (layer, side) in (1..=LAYERS).flat_map(|layer| [(layer, "a"), (layer, "b")]) {
        let (name, below) = (format!("{side}{layer}"), layer - 1);
        let function = format!("fn {name}(x: u32) -> u32 {{ return a{below}(x) }}");
        folder.precompile(
            &name,
            &format!("use \"a{below}.gvm\"; use \"b{below}.gvm\"; {function}"),
        )?;
    }
    let top = format!("b{LAYERS}");
    let bytes = fs::metadata(folder.path(&format!("{top}.gvm")))?.len();
    ensure!(bytes < 64 << 10, "the last library has {bytes} bytes");
    let script = folder.script(&format!("{top}.gvm"), &format!("{top}(u32(i + 1))"))?;
    expect(&script, [1, 2].map(|x| scramble(x, 3)))
}

/// Long enough to be encoded on several threads, and with a value held across each call.
fn a_long_chain(target: Target) -> Outcome {
    const LINKS: u32 = 100;
    let link = |k| large(&format!("f{k}"), &format!("f{}(x + 1) ^ x", k - 1), 2 * k + 1);
    let folder = Folder::new()?;
    folder
        .precompile("chain", &(large("f0", "x", 1) + &String::from_iter((1..LINKS).map(link))))?;
    let script = folder.script("chain.gvm", &format!("f{}(u32(i))", LINKS - 1))?;
    let chain = |i: u32| {
        let outer = |inner, k| scramble(inner ^ (i + LINKS - 1 - k), 2 * k + 1);
        (1..LINKS).fold(scramble(i + LINKS - 1, 1), outer)
    };
    expect_on(&target.options()?, &script, [0, 1].map(chain))
}

fn past_its_limits_a_trap_leaves_out_the_caller(folder: &Folder) -> Outcome {
    for (rounds, calls) in [(1, 2200), (100, 200)] {
        let work = "; x = x * 3 ^ 5".repeat(rounds);
        folder.write(
            "lib.gs",
            format!("fn f(x: i32) -> i32 {{\nassert(x != 0, \"no\"){work}; return x }}"),
        )?;
        let lines = String::from_iter((3..3 + calls).map(|line| format!("y += f(k - {line})\n")));
        folder.write(
            "a.gs",
            format!("use \"lib.gs\"; param k: i32; out y: i32\nparallel i in 0..1 {{\n{lines}}}"),
        )?;
        folder.fails("run a.gs -p k=9", 1, "lib.gs:2: no, called from a.gs:9 (item 0)")?;
        folder.fails(&format!("run a.gs -p k={calls}"), 1, "lib.gs:2: no (item 0)")?;
    }
    Ok(())
}

fn source_and_bytecode_of_one_library_do_not_clash(folder: &Folder) -> Outcome {
    folder.write("base.gs", "struct P { x: u32 }\nfn get(p: P) -> u32 { return p.x }")?;
    folder.precompile("maker", "use \"base.gs\"\nfn make(x: u32) -> P { return P(x = x + 5) }")?;
    folder.write("both.gs", "use \"maker.gvm\"\nuse \"base.gs\"")?;
    expect(&folder.script("both.gs", "get(make(u32(i)))")?, [5, 6])
}

fn a_library_is_known_by_its_source_whatever_release_compiled_it(folder: &Folder) -> Outcome {
    const BASE: &str = "struct P { x: u32 }\nfn get(p: P) -> u32 { return p.x * 3 }";
    folder.write("base.gs", BASE)?;
    folder.write("maker.gs", "use \"base.gs\"\nfn make(x: u32) -> P { return P(x = x + 5) }")?;
    // Another compiler might have put the factors the other way round.
    let text = Script::load(folder.path("maker.gs"))?.disassemble();
    let older = text.replace("mul r0, 3", "mul 3, r0");
    ensure!(older != text, "nothing was changed in:\n{text}");
    folder.write("maker.gvm", Script::assemble("maker.gasm", &older)?.to_bytes())?;

    for uses in ["use \"maker.gvm\"; use \"base.gs\"", "use \"base.gs\"; use \"maker.gvm\""] {
        folder.write("both.gs", uses)?;
        folder.write("base.gs", format!("{BASE} # a comment is no change"))?;
        expect(&folder.script("both.gs", "get(make(u32(i)))")?, [15, 18])?;
        folder.write("base.gs", BASE.replace("* 3", "* 4"))?;
        let error = folder.script("both.gs", "0").err().map(|error| error.to_string());
        ensure!(error.is_some_and(|it| it.contains("name clash")), "two versions do not clash");
    }
    Ok(())
}

fn arithmetic_in_a_stored_library_may_wrap(folder: &Folder) -> Outcome {
    // `count` is stored as text, and `rounds` as bytecode.
    const LIBRARY: &str = "fn count(a: u32[n], more: i32) {
            let h = n * 1103515245 + 12345; for i in 0..h % 8 + 1 + more { a[0] += 1 }
        }
        fn rounds(k: i32) -> i32 { return k * 1103515245 >> 30 }";
    folder.precompile("stored", LIBRARY)?;
    folder.write("source.gs", LIBRARY)?;
    let script = |library: &str, code: &str| {
        folder.compile(&format!("use \"{library}\"; param k = 65536; out y: u32[2]; {code}"))
    };
    let [text, bytecode] = ["count(y, 0)", "for i in -2..rounds(k) { y[1] += 1 }"];
    let counted = (2i32.wrapping_mul(1103515245) + 12345).rem_euclid(8) + 1;
    expect(&script("stored.gvm", text)?, [counted as u32, 0])?;
    let rounds = 65536i32.wrapping_mul(1103515245) >> 30;
    expect(&script("stored.gvm", bytecode)?, [0, (rounds + 2) as u32])?;
    for (library, code) in [("source.gs", bytecode), ("stored.gvm", "count(y, k * k)")] {
        let error = script(library, code)?.run(&Inputs::new(), &Target::CPU.options()?).err();
        ensure!(error.is_some_and(|it| it.to_string().contains("overflows")), "{code} ran");
    }
    Ok(())
}

fn any_text_encoding_will_do(folder: &Folder) -> Outcome {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    folder.write("wide.gs", utf16("\u{feff}const été = 3\r\n"))?;
    folder.write("old.gs", b"# \xa9\rconst na\xefve = 4\r")?;
    let main = "\u{feff}use \"wide.gs\"; use \"old.gs\"; out y: u32[2]; y[0] = été; y[1] = naïve";
    folder.write("main.gs", utf16(main))?;
    expect(&Script::load(folder.path("main.gs"))?, [3, 4])
}

fn files_are_counted_and_measured(folder: &Folder) -> Outcome {
    let refusal = |source: &str| folder.compile(source).err().map(|error| error.to_string());
    let mut uses = String::new();
    for number in 0..256 {
        folder.write(&format!("{number}.gs"), "")?;
        uses += &format!("use \"{number}.gs\"\n");
    }
    folder.compile(&uses)?;
    folder.write("more.gs", "")?;
    // This file is a hole, and takes no room on the disk.
    fs::File::create(folder.path("vast.gvm"))?.set_len((256 << 20) + 1)?;
    for (source, cause) in [
        (uses + "use \"more.gs\"", "a script may reach at most 256 libraries"),
        ("use \"vast.gvm\"".into(), "a script's file may have at most 256 MiB"),
    ] {
        let error = refusal(&source);
        ensure!(error.as_ref().is_some_and(|it| it.contains(cause)), "not `{cause}`: {error:?}");
    }
    Ok(())
}
