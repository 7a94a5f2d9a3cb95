//! The PTX that `vm-kernel` compiles to, taken apart so that a module holds only what it needs.

use memchr::memmem::Finder;
use rustc_hash::FxHashMap;

use super::driver::OLDEST_ARCHITECTURE;
use crate::sys::fork::PerProcess;

fn library() -> &'static Library {
    static LIBRARY: PerProcess<Library> = PerProcess::new();
    LIBRARY.get_or_init(|| Library::parse(gpuvm_kernel::PTX))
}

/// With the library's digest, this settles what [`kernel`] gives.
pub const RECIPE: &str = include_str!("ptx_library.rs");

/// The first architecture with `min.NaN`.
const AMPERE: u32 = 80;
/// Marks a line that, from [`AMPERE`] on, takes the place of the next.
const AMPERE_LINE: &str = "// sm_80: ";

struct Library {
    /// The text of each kernel, function and variable.
    items: FxHashMap<&'static str, &'static str>,
    /// The names of those that others may mention.
    helpers: Vec<&'static str>,
}

impl Library {
    fn parse(mut rest: &'static str) -> Self {
        let mut library = Self { items: FxHashMap::default(), helpers: Vec::new() };
        let closing = Finder::new("\n}");
        let length_of_body = |text: &str| closing.find(text.as_bytes()).expect("an end") + 2;
        while let Some((line, after)) = rest.split_once('\n') {
            let (text, name) = if line.starts_with('.') && line.ends_with(['(', ';']) {
                let is_variable = line.ends_with(';');
                let length = if is_variable { line.len() } else { length_of_body(rest) };
                let ends: &[char] = if is_variable { &['[', '('] } else { &[] };
                let head = line.split(ends).next().unwrap_or(line).trim_end_matches('(');
                (&rest[..length], head.rsplit(' ').next().unwrap_or(head))
            } else {
                rest = after;
                continue;
            };
            rest = &rest[text.len()..];
            library.items.insert(name, text.trim_start_matches(".visible "));
            if !line.contains(".entry") && !name.starts_with("op_") && !name.starts_with("atomic_")
            {
                library.helpers.push(name);
            }
        }
        library
    }

    /// Appends what `text` mentions, each item after those that it mentions itself.
    fn append_helpers(&self, text: &str, added: &mut Vec<&'static str>, module: &mut String) {
        for &name in &self.helpers {
            if !added.contains(&name) && text.contains(name) {
                added.push(name);
                self.append_helpers(self.items[name], added, module);
                *module += self.items[name];
                *module += "\n\n";
            }
        }
    }
}

pub fn item(name: &str) -> &'static str {
    library().items.get(name).unwrap_or_else(|| panic!("kernel.ptx is stale: it has no `{name}`"))
}

/// The lines of `text` that suit a GPU, without comments.
pub fn lines_for(architecture: u32, text: &str) -> impl Iterator<Item = &str> {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    std::iter::from_fn(move || {
        loop {
            let line = lines.next()?;
            match line.strip_prefix(AMPERE_LINE) {
                Some(better) if architecture >= AMPERE => return lines.next().and(Some(better)),
                _ if line.starts_with("//") => {}
                _ => return Some(line),
            }
        }
    })
}

/// A whole module: `code`, after the helpers that it needs.
pub fn module(architecture: u32, code: &str) -> String {
    let target = if architecture >= AMPERE { AMPERE } else { OLDEST_ARCHITECTURE };
    let mut module = format!(".version 7.0\n.target sm_{target}\n.address_size 64\n\n");
    library().append_helpers(code, &mut Vec::new(), &mut module);
    module + code
}

/// The module of one of the library's kernels, with `directives` between its head and its body.
pub fn kernel(architecture: u32, name: &str, directives: &str) -> String {
    let (head, body) = item(name).split_once("\n{").expect("a kernel has a body");
    let mut code = format!(".visible {head}\n{directives}\n{{\n");
    code.extend(lines_for(architecture, body).flat_map(|line| [line, "\n"]));
    module(architecture, &code)
}
