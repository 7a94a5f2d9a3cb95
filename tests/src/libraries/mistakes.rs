//! Each mistake is named, with its place in every file on the way to it.

use gpuvm::{Error, Script};

use super::{Folder, cases};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite:
        a_file_that_is_no_library_is_refused,
        a_cycle_is_named,
        a_clash_names_both_declarations,
        a_wrong_call_shows_the_signature,
        a_mistake_in_a_library_is_shown_there,
        what_is_wrong_for_one_call_names_the_call,
        bytecode_must_fit_its_interface_and_verify,
        a_string_has_no_folder,
    );
}

fn check<T>(folder: &Folder, outcome: gpuvm::Result<T>, parts: &[&str]) -> Outcome {
    let Err(Error::Compile(text)) = outcome else { return Err(format!("no {parts:?}").into()) };
    check_report(folder, &text, parts)
}

/// `text` must hold each of `parts`, in order, once the folder is taken out of its paths.
fn check_report(folder: &Folder, text: &str, parts: &[&str]) -> Outcome {
    let text = text.replace(&folder.path("").display().to_string(), "");
    let rest = parts.iter().try_fold(&*text, |rest, part| Some(rest.split_once(part)?.1));
    ensure!(rest.is_some(), "expected {parts:?} in:\n{text}");
    Ok(())
}

fn refuses(folder: &Folder, source: &str, parts: &[&str]) -> Outcome {
    check(folder, folder.compile(source), parts)
}

fn a_file_that_is_no_library_is_refused(folder: &Folder) -> Outcome {
    folder.write("script.gs", "const K = 1\nout y: f32")?;
    folder.precompile("script", "out y: f32")?;
    folder.write("bytecode.gs", std::fs::read(folder.path("script.gvm"))?)?;
    folder.write("text.gvm", "fn f() {}")?;
    folder.write("folder.gs/file", "")?;
    folder.write("empty.gs", "")?;
    let use_of = |name: &str, parts: &[&str]| refuses(folder, &format!("\nuse \"{name}\""), parts);
    use_of("absent.gs", &["cannot read absent.gs: No such file", "main.gs:2:5"])?;
    use_of("folder.gs", &["cannot read folder.gs: it is not a file", "main.gs:2:5"])?;
    use_of("noise", &["ends in .gs, .gvm or .gasm", "main.gs:2:5", "use \"noise.gs\""])?;
    use_of("script.gs", &["a library holds only", "script.gs:2:1", "main.gs:2:5"])?;
    use_of("script.gvm", &["script.gvm: ", "a script, not a library", "main.gs:2:5"])?;
    use_of("bytecode.gs", &["bytecode.gs: this is not text", "main.gs:2:5"])?;
    use_of("text.gvm", &["text.gvm: this is not a .gvm file", "main.gs:2:5"])?;
    refuses(folder, "use noise", &["main.gs:1:5", "use \"name.gs\""])?;
    refuses(folder, "if true { use \"empty.gs\" }", &["only at the top level", "main.gs:1:11"])
}

fn a_cycle_is_named(folder: &Folder) -> Outcome {
    folder.write("a.gs", "use \"sub/b.gs\"")?;
    folder.write("sub/b.gs", "\n\nuse \"../a.gs\"")?;
    folder.write("own.gs", "use \"own.gs\"\nout y: f32")?;
    let cycle = "a cycle of libraries: a.gs uses sub/b.gs uses a.gs";
    refuses(folder, "use \"a.gs\"", &[cycle, "sub/b.gs:3:5", "a.gs:1:5", "main.gs:1:5"])?;
    let own = Script::load(folder.path("own.gs"));
    check(folder, own, &["a cycle of libraries: own.gs uses own.gs", "own.gs:1:5"])
}

fn a_clash_names_both_declarations(folder: &Folder) -> Outcome {
    folder.write("a.gs", "fn f() -> i32 { return 1 }")?;
    folder.write("twin.gs", "fn f() -> i32 { return 1 }")?;
    folder.precompile("b", "\nconst f = 2")?;
    let parts = ["name clash: `f` from b.gs:2", "main.gs:2:5", "a.gs:1: fn f() -> i32"];
    refuses(folder, "use \"a.gs\"\nuse \"b.gvm\"", &parts)?;
    refuses(folder, "use \"a.gs\"\nuse \"twin.gs\"", &["name clash: `f` from twin.gs:1"])?;
    refuses(folder, "param f = 1\nuse \"a.gs\"", &["name clash", "main.gs:2:5", "first declared"])
}

fn a_wrong_call_shows_the_signature(folder: &Folder) -> Outcome {
    folder.precompile("a", "\nfn f(p: vec3, k: i32) -> f32 { return p[k] }\nfn _own() {}")?;
    let call =
        |text: &str, parts: &[&str]| refuses(folder, &format!("use \"a.gvm\"\n{text}"), parts);
    let signature = "a.gs:2: fn f(p: vec3, k: i32) -> f32";
    call("let y = f(vec3(1.0))", &["`f` takes 2 arguments, not 1", "main.gs:2:9", signature])?;
    call("let y = f(1.0, 0)", &["expected `vec3`, found a float", "main.gs:2:11"])?;
    call("_own()", &["unknown name `_own`", "main.gs:2:1"])
}

fn a_mistake_in_a_library_is_shown_there(folder: &Folder) -> Outcome {
    folder.write("a.gs", "use \"b.gs\"")?;
    folder.write("b.gs", "\nfn f() -> i32 { return k }\nfn g( {}")?;
    let parts = ["error: expected a name", "b.gs:3:7", "a.gs:1:5", "main.gs:2:5"];
    refuses(folder, "const k = 1\nuse \"a.gs\"", &parts)?;
    folder.write("b.gs", "\nfn f() -> i32 { return k }")?;
    refuses(folder, "const k = 1\nuse \"a.gs\"", &["unknown name `k`", "b.gs:2:24", "main.gs:2:5"])
}

fn what_is_wrong_for_one_call_names_the_call(folder: &Folder) -> Outcome {
    let library = "fn set(x: f32[3]) { x[0] = 1 + x[0] }\nfn outer(x: f32[_]) { set(x) }\nfn say() { print(\"a\") }";
    folder.precompile("a", library)?;
    let script = |text: &str| folder.compile(&format!("use \"a.gvm\"\n{text}"));
    let parts = ["`x` is an input", "a.gs:1:21", "x[0] = 1", "main.gs:3:1"];
    check(folder, script("in x: f32[3]\nouter(x)"), &parts)?;
    check(folder, script("out x: f32[4]\nouter(x)"), &["has size 4, not `3`", "main.gs:3:1"])?;

    let racing = script("out x: f32[3]\nparallel i in 0..2 { outer(x) }")?;
    let warnings = racing.warnings().concat();
    check_report(folder, &warnings, &["warning: race", "a.gs:1:21", "main.gs:3:22"])?;

    let host = script("in x: f32[3]\nextern fn f(x: f32[_])\nf(x)")?;
    check(folder, host.bodies("f", &["say()"]), &["cannot use `print`, as `say` does", "f:1:1"])?;
    check(folder, host.bodies("f", &["outer(x)"]), &["is an input", "a.gs:1:21", "f:1:1"])
}

fn bytecode_must_fit_its_interface_and_verify(folder: &Folder) -> Outcome {
    let refuses = |scope: &str, code: &str, parts: &[&str]| {
        folder.write("a.gasm", format!(".library\n.scope \"{scope}\"\n{code}"))?;
        refuses(folder, "use \"a.gasm\"", parts)
    };
    let code = "export fn f(x: f32) -> f32\nreturn x";
    refuses("fn f(x: i32) -> f32;", code, &["`f` has another signature", "main.gs:1:5"])?;
    refuses("fn f(x: f32[2]) -> f32;", code, &["`f` has another signature"])?;
    refuses("fn g();", code, &["`g` has no bytecode", "main.gs:1:5"])?;
    refuses("out y: f32", code, &["a library holds only", "main.gs:1:5"])?;
    refuses("use \\\"b.gs\\\"", code, &["no library for this `use`", "main.gs:1:5"])?;
    refuses("fn f(", code, &["the text ends", "main.gs:1:5"])?;
    refuses("", "out y: f32", &["must be `const` or `private`", "a.gasm:3:1", "main.gs:1:5"])?;
    refuses("", "fn f()\nprint \"a\"", &["`print` cannot stand in a library", "a.gasm:4:1"])
}

fn a_string_has_no_folder(folder: &Folder) -> Outcome {
    folder.write("a.gs", "")?;
    let source = format!("use \"{}\"", folder.path("a.gs").display());
    folder.compile(&source)?;
    check(folder, Script::compile("text", &source), &["`use` needs a folder", "text:1:5"])
}
