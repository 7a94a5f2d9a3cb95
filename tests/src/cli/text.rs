//! Control characters from scripts, tables and file names, which must not reach a terminal.

use serde_json::json;

use super::{Folder, cases, same};
use crate::ensure;
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite: control_characters_are_shown_as_escapes, stored_text_keeps_its_control_characters);
}

/// It retitles a window, clears the screen in two ways, and reverses what follows.
const HOSTILE: &str = "\x1b]0;x\x07\x1b[2J\u{9b}2J\x7f\u{202e}";

fn write_samples(folder: &Folder) -> Outcome {
    for (name, text) in [
        ("print.gs", r#"print("@\t1\n2"); parallel i in 0..1 { print("@") }"#),
        ("assert.gs", r#"assert(false, "@")"#),
        ("name.gs", "out `@`: i32[1]; parallel i in 0..1 { `@`[i] = 7 }"),
        ("index.gs", "param k = 1; out `@`: i32[1]; `@`[k] = 7"),
        ("input.gs", "in `@`: i32"),
        ("wrong.gs", "let a = \"@\" + b # @"),
        ("use.gs", "use \"@.gs\""),
        ("body.gs", "extern fn f() -> f32; let _ = f()"),
        ("body.txt", "`@`"),
        ("@.gs", "out y: i32[1]; parallel i in 0..1 { y[i] = 1 }"),
        // A table with C0 controls is refused for not being text.
        ("column.csv", "\u{9b}2J\u{202e},b\n1,2\n"),
        ("cell.csv", "a\n1\n2\n\u{9b}2J\u{202e}\n3\n"),
    ] {
        folder.write(&name.replace('@', HOSTILE), text.replace('@', HOSTILE))?;
    }
    Ok(())
}

fn control_characters_are_shown_as_escapes(folder: &Folder) -> Outcome {
    write_samples(folder)?;
    for line in [
        "run print.gs",
        "run print.gs --json",
        "run assert.gs",
        "run assert.gs name.gs --json",
        "run name.gs",
        "run name.gs --json",
        "run index.gs",
        "run input.gs",
        "run wrong.gs",
        "run use.gs",
        "run body.gs -f f=@body.txt",
        "run %.gs %.gs --stats",
        "run name.gs --tier %",
        "run missing%.gs",
        "check %.gs",
        "disasm print.gs",
        "disasm name.gs",
        "eval c -i column.csv",
        "eval a -i cell.csv",
    ] {
        // Without this, standard error would be stripped of all escape sequences on its way to a pipe.
        let output = folder
            .command(&line.replace('%', HOSTILE))
            .env("CLICOLOR_FORCE", "1")
            .env_remove("NO_COLOR")
            .output()?;
        let shown = String::from_utf8([output.stdout, output.stderr].concat())?;
        let is_colour = |rest: &str| {
            rest.trim_start_matches(|c: char| c == '[' || c.is_ascii_digit()).starts_with('m')
        };
        let is_safe = shown.split('\x1b').skip(1).all(is_colour)
            && !shown.contains(['\x07', '\u{9b}', '\x7f', '\u{202e}']);
        ensure!(is_safe && shown.contains("202e"), "`{line}` shows {shown:?}");
    }
    let escaped = r"\u001b]0;x\u0007\u001b[2J\u009b2J\u007f\u202e";
    same(folder.run("run print.gs", 0)?.stdout, format!("{escaped}\t1\n2\n{escaped}\n"))
}

fn stored_text_keeps_its_control_characters(folder: &Folder) -> Outcome {
    write_samples(folder)?;
    same(folder.json("run name.gs")?, json!({HOSTILE: [7]}))?;
    folder.run("run name.gs -o out.csv", 0)?;
    ensure!(folder.read("out.csv")?.contains(HOSTILE), "the column has lost its name");
    folder.write("name.gasm", folder.run("disasm name.gs", 0)?.stdout)?;
    same(folder.json("run name.gasm")?, json!({HOSTILE: [7]}))
}
