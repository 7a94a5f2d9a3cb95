//! Finds the top-level declarations that some text depends on, so that only those are compiled.
//!
//! Each chunk of bodies is compiled with its script's declarations, and each file with the
//! interfaces of all the libraries that it reaches. Compiling all of those every time would take
//! quadratic time. So a text *selects* each declaration whose name is one of its words, and each
//! selected declaration does the same. That ignores scopes, and so selects a little too much, but
//! every name still means what it would with everything declared.
//!
//! A hint such as "did you mean" needs all the names. So text that gets an error is compiled again,
//! with everything.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::libraries::interface;
use super::notation::numbered;
use super::syntax::{self, ExprKind, Keyword, List, SourceRange, Stmt, StmtKind, Tree};
use crate::cache::SideTable;
use crate::program::SCRIPT_LINE;
use crate::program::library::{self, Library};

/// Each library's index, once it has been made. The inner `None` is an interface with a mistake.
static INTERFACES: SideTable<Library, Option<Option<Arc<DeclarationIndex>>>> = SideTable::new();

/// The top-level statements of a script's scope or of a library's interface, by the names that they
/// declare.
#[derive(Default)]
pub struct DeclarationIndex {
    statements: Vec<Statement>,
    by_name: FxHashMap<Box<str>, SmallVec<[u32; 2]>>,
    /// The positions of the `use`s.
    uses: Vec<u32>,
}

struct Statement {
    /// From its first token to that of the next.
    text: SourceRange,
    is_const: bool,
}

impl DeclarationIndex {
    /// `end` is where the text of the `statements` ends.
    pub fn new(tree: &Tree, statements: &[Stmt], end: u32) -> Self {
        let mut index = Self::default();
        let ends = statements.iter().skip(1).map(|next| next.site.start).chain([end]);
        for (position, (statement, end)) in (0..).zip(statements.iter().zip(ends)) {
            // An input or a table declares each of its sizes that is a new name.
            let (mut sizes, mut is_const) = (None::<List>, false);
            match &statement.kind {
                StmtKind::Use(..) => index.uses.push(position),
                StmtKind::Function(function) => sizes = function.external,
                StmtKind::Declare(declaration) => {
                    let is_input = matches!(declaration.keyword, Keyword::In | Keyword::InOut);
                    sizes = declaration.ty.filter(|_| is_input).map(|ty| ty.sizes);
                    is_const = declaration.keyword == Keyword::Const;
                }
                _ => {}
            }
            for &size in sizes.iter().flat_map(|&sizes| &tree[sizes]) {
                if let ExprKind::Name(name) = tree[size].kind {
                    index.by_name.entry(name.into()).or_insert_with(|| [position][..].into());
                }
            }
            if let Some(name) = statement.declared_name() {
                index.by_name.entry(name.text.into()).or_default().push(position);
            }
            let text =
                SourceRange { end, line: statement.site.line & !SCRIPT_LINE, ..statement.site };
            index.statements.push(Statement { text, is_const });
        }
        index
    }

    fn of_interface(library: &Arc<Library>) -> Option<Arc<Self>> {
        INTERFACES.with(library, |index| index.clone()).unwrap_or_else(|| {
            let index = Self::parse_interface(&library.scope);
            let index = index.filter(|index| index.uses.len() == library.uses.len()).map(Arc::new);
            INTERFACES.with(library, |cached| cached.insert(index).clone())
        })
    }

    fn parse_interface(text: &str) -> Option<Self> {
        let parts = syntax::parse_parts(text, &[], &[], &[vec![SourceRange::whole(text)]]).ok()?;
        let statements = parts.interfaces[0].as_ref().ok()?;
        interface::check(statements).ok()?;
        Some(Self::new(&parts.tree, statements, text.len() as u32))
    }
}

/// The parts of a script's scope, and of the interface of each of its libraries, that are compiled.
pub struct Selection {
    /// Those that offer a selected declaration, each after those that it needs.
    pub libraries: Vec<Arc<Library>>,
    pub of_libraries: Vec<Vec<SourceRange>>,
    pub of_scope: Vec<SourceRange>,
    pub is_everything: bool,
}

impl Selection {
    pub fn everything(scope: &str, uses: &[Arc<Library>]) -> Self {
        let libraries = library::with_needs(uses);
        let of_libraries = libraries.iter().map(|it| vec![SourceRange::whole(&it.scope)]).collect();
        Self {
            libraries,
            of_libraries,
            of_scope: vec![SourceRange::whole(scope)],
            is_everything: true,
        }
    }

    /// What a file whose text is `source` needs of the libraries that it `uses`. `None` if an
    /// interface cannot be read.
    pub fn for_file(source: &str, uses: &[Arc<Library>]) -> Option<Self> {
        let (libraries, no_scope) = (library::with_needs(uses), DeclarationIndex::default());
        let indices = indices_of(&libraries)?;
        let mut search = DeclarationSearch::new(("", &no_scope), &libraries, &indices);
        search.add_words(source, None);
        // A stored library's interface is checked against its bytecode by being declared.
        let stored =
            |(library, _): &(&Arc<Library>, _)| !library.is_from_source && uses.contains(library);
        for (_, index) in libraries.iter().zip(&indices).filter(stored) {
            index.by_name.keys().for_each(|name| search.add_name(name, None));
        }
        // Two libraries that no third has brought together yet may clash on a name.
        if uses.len() > 1 {
            let mut seen = FxHashSet::default();
            let names = indices.iter().flat_map(|index| index.by_name.keys());
            let repeated = names.filter(|name| !name.starts_with('_') && !seen.insert(&***name));
            repeated.for_each(|name| search.add_name(name, None));
        }
        Some(search.finish())
    }

    /// What `bodies` for the `extern fn` called `name` need of a script's scope and libraries.
    pub fn for_bodies<'a>(
        scope: (&'a str, &'a DeclarationIndex),
        uses: &[Arc<Library>],
        name: &'a str,
        bodies: impl Iterator<Item = &'a str>,
    ) -> Option<Self> {
        let libraries = library::with_needs(uses);
        let indices = indices_of(&libraries)?;
        let mut search = DeclarationSearch::new(scope, &libraries, &indices);
        search.add_name(name, None);
        for word in bodies.flat_map(words) {
            search.add_name(word, None);
            // In a formula, `x3` may stand for `x[3]`.
            numbered(word).into_iter().for_each(|(array, _)| search.add_name(array, None));
        }
        Some(search.finish())
    }
}

fn indices_of(libraries: &[Arc<Library>]) -> Option<Vec<Arc<DeclarationIndex>>> {
    libraries.iter().map(DeclarationIndex::of_interface).collect()
}

/// The tokens of `text` that may be names, without their backticks.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let tokens = syntax::tokens(text).map(|token| &text[token.span()]);
    let is_name = |token: &&str| token.starts_with(|c: char| c.is_alphabetic() || "_`".contains(c));
    tokens.filter(is_name).map(|name| name.trim_matches('`'))
}

struct DeclarationSearch<'a> {
    libraries: &'a [Arc<Library>],
    /// The libraries in order, and then the scope.
    files: Vec<File<'a>>,
    names: FxHashSet<&'a str>,
    /// The selected statements whose words have not been read yet, each with its file.
    pending: Vec<(usize, u32)>,
}

struct File<'a> {
    text: &'a str,
    index: &'a DeclarationIndex,
    selected: FxHashSet<u32>,
}

impl<'a> DeclarationSearch<'a> {
    fn new(
        scope: (&'a str, &'a DeclarationIndex),
        libraries: &'a [Arc<Library>],
        indices: &'a [Arc<DeclarationIndex>],
    ) -> Self {
        let interfaces = libraries.iter().zip(indices).map(|(it, index)| (&*it.scope, &**index));
        let file = |(text, index)| File { text, index, selected: FxHashSet::default() };
        let files = interfaces.chain([scope]).map(file).collect();
        Self { libraries, files, names: FxHashSet::default(), pending: Vec::new() }
    }

    fn add_words(&mut self, text: &'a str, file: Option<usize>) {
        words(text).for_each(|word| self.add_name(word, file));
    }

    /// Selects the declarations of `name`, which is a word of the file `from` or of the user's text.
    ///
    /// A name that starts with `_` stays in its library. Constants are selected everywhere all the
    /// same, since tables of one name are told apart by their order in the whole script.
    fn add_name(&mut self, name: &'a str, from: Option<usize>) {
        let (is_private, scope) = (name.starts_with('_'), self.libraries.len());
        if self.names.insert(name) {
            (0..=scope).for_each(|file| self.select(file, name, is_private && file != scope));
        }
        from.into_iter().filter(|_| is_private).for_each(|file| self.select(file, name, false));
    }

    fn select(&mut self, file: usize, name: &str, only_constants: bool) {
        let File { index, selected, .. } = &mut self.files[file];
        for &position in index.by_name.get(name).into_iter().flatten() {
            let is_wanted = !only_constants || index.statements[position as usize].is_const;
            if is_wanted && selected.insert(position) {
                self.pending.push((file, position));
            }
        }
    }

    fn finish(mut self) -> Selection {
        let mut has_tables = vec![false; self.files.len()];
        while let Some((file, position)) = self.pending.pop() {
            // A small function is copied into its caller only if that has the tables that it reads.
            if !std::mem::replace(&mut has_tables[file], true) {
                let arrays = self.libraries.get(file).into_iter().flat_map(|it| &it.arrays);
                let names = arrays.filter_map(|array| array.name.split(['.', '#']).next());
                names.for_each(|name| self.add_name(name, Some(file)));
            }
            let File { text, index, .. } = self.files[file];
            self.add_words(&text[index.statements[position as usize].text.span()], Some(file));
        }
        let mut files = self.files.into_iter();
        let of_scope = files.next_back().map(File::into_parts).unwrap_or_default();
        let mut selection = Selection {
            libraries: Vec::new(),
            of_libraries: Vec::new(),
            of_scope,
            is_everything: false,
        };
        // A library is kept if anything is selected in it, or in one whose names it passes on.
        #[expect(
            clippy::mutable_key_type,
            reason = "a library's hash does not depend on its caches"
        )]
        let mut kept = FxHashSet::<&Library>::default();
        for (library, file) in self.libraries.iter().zip(files) {
            if !file.selected.is_empty() || library.uses.iter().any(|it| kept.contains(&**it)) {
                kept.insert(library);
                selection.libraries.push(library.clone());
                selection.of_libraries.push(file.into_parts());
            }
        }
        selection
    }
}

impl File<'_> {
    /// The selected statements and all the `use`s, in order.
    fn into_parts(self) -> Vec<SourceRange> {
        let mut positions: Vec<u32> =
            self.selected.iter().chain(&self.index.uses).copied().collect();
        positions.sort_unstable();
        positions.iter().map(|&at| self.index.statements[at as usize].text).collect()
    }
}

/// Appends `parts` of `source` to `text`, and gives their new places, with `line_offset` added to
/// their lines.
pub fn append_parts(
    text: &mut String,
    source: &str,
    parts: &[SourceRange],
    line_offset: u32,
) -> Vec<SourceRange> {
    let append = |part: &SourceRange| {
        let start = text.len() as u32;
        text.push_str(&source[part.span()]);
        SourceRange { start, end: text.len() as u32, line: part.line + line_offset }
    };
    parts.iter().map(append).collect()
}
