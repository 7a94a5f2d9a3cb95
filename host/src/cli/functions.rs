//! Gives each `extern fn` of a script its bodies, from `-f`.

use std::path::Path;

use gpuvm_base::text;
use gpuvm_files::Source;
use rustc_hash::FxHashMap;

use super::args::Functions;
use super::names::{self, list};
use super::terminal;
use crate::api::bodies::{self, BodyOrigin};
use crate::{Bodies, BodyOptions, Declaration, Result, Role, Script};

/// The bodies of a run, by name.
pub fn bodies(script: &Script, given: &Functions) -> Result<Vec<(String, Bodies)>> {
    let mut wanted = script.declarations();
    wanted.retain(|declaration| declaration.role == Role::Extern);
    let mut arguments = vec![Vec::new(); wanted.len()];
    let positions: FxHashMap<&str, usize> = wanted.iter().map(|it| &*it.name).zip(0..).collect();
    for argument in &given.functions {
        let (name, text) = split(argument)?;
        let Some(&position) = positions.get(name) else {
            let known = list(wanted.iter().map(|declaration| &declaration.name));
            return Err(mistake!("the script has no extern fn `{name}`; it has {known}"));
        };
        arguments[position].push(text);
    }
    let options =
        BodyOptions { dialect: given.dialect, on_error: given.on_error, ..BodyOptions::default() };
    let compile = |(declaration, texts): (Declaration, Vec<&str>)| {
        let bodies = compile(script, &declaration, &texts, &options)?;
        bodies.warnings().iter().for_each(|warning| terminal::diagnose(warning));
        for (index, message) in bodies.errors() {
            let index = if declaration.shape.is_empty() { "".into() } else { format!("[{index}]") };
            terminal::warn(format_args!("{}{index} did not compile: {message}", declaration.name));
        }
        Ok((declaration.name, bodies))
    };
    wanted.into_iter().zip(arguments).map(compile).collect()
}

/// Splits `NAME=FORMULA` or `NAME=@FILE`.
pub fn split(argument: &str) -> Result<(&str, &str)> {
    names::split(argument)
        .ok_or_else(|| mistake!("-f takes NAME=FORMULA or NAME=@FILE, not `{argument}`"))
}

fn compile(
    script: &Script,
    declaration: &Declaration,
    texts: &[&str],
    options: &BodyOptions,
) -> Result<Bodies> {
    let name = &declaration.name;
    let path = match (texts, texts.iter().find_map(|text| text.strip_prefix('@'))) {
        ([], _) => {
            return Err(mistake!(
                "the extern fn `{name}` is not given: add -f {name}=FORMULA or -f {name}=@FILE"
            ));
        }
        ([text], None) if text.ends_with(".txt") && Path::new(text).is_file() => {
            return Err(mistake!("to read formulas from a file, write -f {name}=@{text}"));
        }
        (_, None) => return script.bodies_with(name, texts, options),
        ([_], Some(path)) => Path::new(path),
        _ => return Err(mistake!("`{name}` is given a file and more: give one file, or formulas")),
    };
    let source = Source::open(path)?;
    let bytes = source.bytes()?;
    let contents = text::read(&bytes);
    if contents.contains('\0') {
        return Err(source.error("this is not text").into());
    }
    let origin =
        |offset, line| BodyOrigin { file: source.name(), contents: &contents, offset, line };
    let (mut texts, mut origins, mut offset) = (Vec::new(), Vec::new(), 0);
    for (line, text) in (1..).zip(contents.split('\n')) {
        if text.trim_start().starts_with(|first| first != '#') {
            texts.push(text);
            origins.push(origin(offset, line));
        }
        offset += text.len() + 1;
    }
    // A single function's block may take the whole file.
    if declaration.shape.is_empty()
        && texts.first().is_some_and(|it| it.trim_start().starts_with('{'))
    {
        (texts, origins) = (vec![&*contents], vec![origin(0, 1)]);
    }
    script.compile_bodies(name, &texts, bodies::Source::New(&origins), options)
}
