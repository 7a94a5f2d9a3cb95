//! `-i [NAME=]FILE[:a,b]`: one input file, and looking things up in it.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use gpuvm_files::{self as files, Content, TableOptions};

use super::names::{self, NameIndex, list};
use crate::{Error, Result};

/// The parts of an `-i` argument.
#[derive(Debug, PartialEq)]
pub struct Argument<'a> {
    pub name: Option<&'a str>,
    pub path: &'a str,
    pub picks: Vec<&'a str>,
}

impl<'a> Argument<'a> {
    /// Whatever names an existing file is a file, though it may hold `=` or `:`.
    pub fn parse(text: &'a str) -> Result<Self> {
        let existing = |name, text: &'a str| {
            let ends = text.rmatch_indices(':').map(|(colon, _)| colon);
            let mut paths = [text.len()].into_iter().chain(ends).map(|end| &text[..end]);
            let path = paths.find(|&path| path == "-" || Path::new(path).exists())?;
            let picks = text.get(path.len() + 1..).into_iter().flat_map(|picks| picks.split(','));
            Some(Self {
                name,
                path,
                picks: picks.map(|pick| pick.trim().trim_matches('`')).collect(),
            })
        };
        let named = names::split(text);
        existing(None, text).or_else(|| existing(Some(named?.0), named?.1)).ok_or_else(|| {
            let path = named.map_or(text, |(_, path)| path);
            let why = std::fs::metadata(path).err().map(|error| error.to_string());
            mistake!("cannot read {path}: {}", why.unwrap_or_default())
        })
    }
}

/// Opens input files, each just once however many arguments take a column or an array from it.
pub struct Opener<'a> {
    options: TableOptions,
    files: HashMap<&'a str, Rc<OpenFile>>,
}

pub struct OpenFile {
    pub content: Content,
    members: OnceCell<NameIndex>,
}

impl OpenFile {
    fn members(&self) -> &NameIndex {
        self.members.get_or_init(|| NameIndex::new(self.content.members()))
    }
}

impl<'a> Opener<'a> {
    pub fn new(options: TableOptions) -> Self {
        Self { options, files: HashMap::new() }
    }

    pub fn open(&mut self, argument: Argument<'a>, mut sought: Rc<NameIndex>) -> Result<Input<'a>> {
        let picks_are_sought = argument.picks.iter().all(|pick| sought.has_alike(pick));
        if !argument.picks.is_empty() {
            sought = NameIndex::new(&argument.picks).into();
        }
        // Which row is a table's header depends on the names sought, so it must have this one.
        let name = argument.picks.first().copied().or(argument.name);
        let has_name = |file: &&Rc<OpenFile>| name.is_some_and(|it| file.members().has_alike(it));
        let file = match self.files.get(argument.path).filter(has_name) {
            Some(file) => file.clone(),
            None => {
                let content = files::read(Path::new(argument.path), self.options, &sought)?;
                Rc::new(OpenFile { content, members: OnceCell::new() })
            }
        };
        self.files.insert(argument.path, file.clone());
        let input = Input { argument, file, sought, picks_are_sought };
        if !input.has_members() && !input.argument.picks.is_empty() {
            return Err(input.error("only a table or an .npz file has columns to pick"));
        }
        Ok(input)
    }
}

/// Joins the lists of what is taken from inputs that share an open file, so that it is read once.
pub fn merge<T>(inputs: Vec<(Input<'_>, Vec<T>)>) -> Vec<(Input<'_>, Vec<T>)> {
    let (mut merged, mut positions) = (Vec::<(Input, Vec<T>)>::new(), HashMap::new());
    for (input, taken) in inputs {
        let position = *positions.entry(Rc::as_ptr(&input.file)).or_insert(merged.len());
        match merged.get_mut(position) {
            Some((_, earlier)) => earlier.extend(taken),
            None => merged.push((input, taken)),
        }
    }
    merged
}

/// An `-i` argument and its open file.
pub struct Input<'a> {
    pub argument: Argument<'a>,
    file: Rc<OpenFile>,
    /// The names that will be looked for.
    sought: Rc<NameIndex>,
    picks_are_sought: bool,
}

impl<'a> Input<'a> {
    pub fn content(&self) -> &Content {
        &self.file.content
    }

    /// The file, for a caller that reads it after this argument is gone.
    pub fn file(&self) -> Rc<OpenFile> {
        self.file.clone()
    }

    pub fn error(&self, why: impl std::fmt::Display) -> Error {
        mistake!("{}: {why}", self.argument.path)
    }

    /// Whether it holds columns or arrays that have names of their own.
    pub fn has_members(&self) -> bool {
        matches!(self.content(), Content::Table(_) | Content::Archive(_))
    }

    /// Whether, given no name, its members go to their namesakes, rather than all of it to one.
    pub fn binds_by_member(&self) -> bool {
        self.has_members() && self.picks_are_sought
    }

    /// The file's name without its folder and extension.
    pub fn stem(&self) -> &'a str {
        Path::new(self.argument.path).file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
    }

    /// The members that have names, or those of them that are picked.
    pub fn offered(&self) -> Vec<&str> {
        let members = self.members().iter().map(String::as_str);
        members.filter(|name| !name.is_empty() && self.is_picked(name)).collect()
    }

    fn is_picked(&self, name: &str) -> bool {
        self.argument.picks.is_empty() || self.sought.has_alike(name)
    }

    pub fn members(&self) -> &[String] {
        self.content().members()
    }

    /// What the file offers, for a message.
    pub fn describe_members(&self) -> String {
        let kind = if matches!(self.content(), Content::Table(_)) { "columns" } else { "arrays" };
        let named = self.members().iter().filter(|name| !name.is_empty());
        format!("the {kind} of {} are {}", self.argument.path, list(named))
    }

    /// The position of the column or array called `name`.
    pub fn find(&self, name: &str) -> Result<Option<usize>> {
        match self.file.members().positions(name, &self.sought)[..] {
            _ if !self.is_picked(name) => Ok(None),
            [] => Ok(None),
            [only] => Ok(Some(only)),
            [a, b, ..] => Err(self.error(format_args!(
                "`{name}` could be column {} or column {}; rename one of them",
                a + 1,
                b + 1
            ))),
        }
    }

    /// The members that make up the file as one array: those picked, or else all of them.
    pub fn chosen(&self) -> Result<Vec<usize>> {
        let pick = |name: &&str| {
            let missing = || mistake!("there is no `{name}` to pick: {}", self.describe_members());
            self.find(name)?.ok_or_else(missing)
        };
        if !self.argument.picks.is_empty() {
            return self.argument.picks.iter().map(pick).collect();
        }
        let Content::Table(table) = self.content() else {
            return Ok((0..self.members().len()).collect());
        };
        let columns = table.data_columns()?;
        let name = |&column: &usize| self.members()[column].as_str();
        let Some((first, text)) =
            columns.iter().find_map(|at| Some((name(at), table.text_in(*at)?)))
        else {
            let empty = || self.error("it has no columns but an index");
            return Some(columns).filter(|columns| !columns.is_empty()).ok_or_else(empty);
        };
        let numbers = columns.iter().filter(|&&at| table.text_in(at).is_none());
        let fix = match &*numbers.take(3).map(name).collect::<Vec<_>>().join(",") {
            "" => "if the cells are parted wrongly, add --delimiter".into(),
            picks => format!("pick the columns to read, as in {}:{picks}", self.argument.path),
        };
        Err(self.error(format_args!("column `{first}` holds {text}, and not just numbers; {fix}")))
    }

    /// The one member that stands for the input `name`.
    pub fn chosen_one(&self, name: &str) -> Result<usize> {
        if self.argument.picks.is_empty()
            && let Some(namesake) = self.find(name)?
        {
            return Ok(namesake);
        }
        match self.chosen()?[..] {
            [only] => Ok(only),
            ref several => Err(mistake!(
                "`{name}` takes just one, and {}; pick one, as in -i {name}={}:{}",
                self.describe_members(),
                self.argument.path,
                self.members()[several[0]],
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_existing_file_is_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("k=1 12:30.csv");
        std::fs::write(&path, "").unwrap();
        let path = path.to_str().unwrap();

        assert_eq!(Argument::parse(path), Ok(Argument { name: None, path, picks: vec![] }));
        assert_eq!(
            Argument::parse(&format!("p={path}:a:b, `c d`")),
            Ok(Argument { name: Some("p"), path, picks: vec!["a:b", "c d"] })
        );
        let error = Argument::parse("p=absent.csv").unwrap_err().to_string();
        assert!(error.starts_with("cannot read absent.csv: "), "{error}");
    }
}
