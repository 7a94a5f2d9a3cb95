//! Script tests: scripts that carry their inputs and expectations in comments, in the format that
//! `tests/README.md` describes.

mod check;
mod directive;
mod literal;

use std::path::Path;
use std::{fs, io};

use gpuvm::Script;

use crate::harness::{Suite, root};
use crate::target::Target;
use directive::{Scale, Spec};

const DOCUMENTS: [&str; 2] = ["README.md", "docs/language.md"];

/// A script, and where it was found.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// Whether it is written for readers, so that a comment may look like a directive and not be.
    is_example: bool,
}

impl Source {
    fn is_assembly(&self) -> bool {
        self.name.ends_with(".gasm")
    }

    pub fn load(&self) -> gpuvm::Result<Script> {
        let load = if self.is_assembly() { Script::assemble } else { Script::compile };
        load(&self.name, &self.text)
    }
}

pub fn register(suite: &mut Suite) {
    let sources = match all() {
        Ok(sources) => sources,
        Err(error) => return suite.add("scripts", move || Err(error.into())),
    };
    for source in sources {
        let name = source.name.clone();
        match Spec::parse(&source) {
            Err(error) => suite.add(name, move || Err(error.into())),
            Ok(spec) if !spec.errors.is_empty() => {
                suite.add(name, move || check::diagnostics(&source, &spec));
            }
            Ok(spec) => {
                let targets = if spec.scale == Scale::Small { Target::ALL } else { Target::NATIVE };
                suite.add_on(targets, name, move |target| check::runs(&source, &spec, target));
            }
        }
    }
}

fn all() -> io::Result<Vec<Source>> {
    let mut sources = in_folder("tests/scripts")?;
    if sources.is_empty() {
        return Err(io::Error::other(format!("{} holds no tests/scripts", root().display())));
    }
    sources.extend(in_folder("programs")?);
    for document in DOCUMENTS.into_iter().filter(|document| root().join(document).exists()) {
        sources.extend(code_blocks(document, &fs::read_to_string(root().join(document))?));
    }
    Ok(sources)
}

/// Every script at any depth of `folder`, in order of name.
pub fn in_folder(folder: &str) -> io::Result<Vec<Source>> {
    let mut sources = Vec::new();
    if !root().join(folder).exists() {
        return Ok(sources);
    }
    for entry in fs::read_dir(root().join(folder))? {
        let entry = entry?;
        let name = format!("{folder}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            sources.extend(in_folder(&name)?);
        } else if Path::new(&name).extension().is_some_and(|end| end == "gs" || end == "gasm") {
            let (text, is_example) =
                (fs::read_to_string(entry.path())?, !name.starts_with("tests/"));
            sources.push(Source { name, text, is_example });
        }
    }
    sources.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(sources)
}

/// The `gs` blocks of a Markdown page. An HTML comment right after one adds directives to it.
fn code_blocks(document: &str, page: &str) -> Vec<Source> {
    const FENCE: &str = "```gs\n";
    let block = |(start, _): (usize, &str)| {
        let body = &page[start + FENCE.len()..];
        let (code, rest) = body.split_once("```").unwrap_or((body, ""));
        let hidden = rest.trim_start().strip_prefix("<!--").and_then(|rest| rest.split_once("-->"));
        let mut text = code.to_owned();
        text.extend(hidden.unwrap_or_default().0.lines().map(|line| format!("# {line}\n")));
        let name = format!("{document}:{}", page[..start].matches('\n').count() + 1);
        Source { name, text, is_example: true }
    };
    page.match_indices(FENCE).map(block).collect()
}
