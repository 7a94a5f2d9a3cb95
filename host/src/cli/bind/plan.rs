//! Works out which file, and which part of it, each input and param of a script comes from.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use gpuvm_files::{self as files, Content};

use super::wanted;
use crate::cli::args::Data;
use crate::cli::input::{self, Argument, Input, Opener};
use crate::cli::names::{self, NameIndex, counted, declared_type, list};
use crate::cli::param;
use crate::{Array, Declaration, Result, Role};

/// Where everything comes from. It is complete before the bulk of any file is read.
pub struct Plan<'a> {
    wanted: Declared<'a>,
    params: Declared<'a>,
    /// The names of those that have a value so far.
    bound: HashSet<&'a str>,
    opener: Opener<'a>,
    /// Those that `-p` gives.
    pub values: Vec<(String, Array)>,
    pub files: Vec<(Input<'a>, Vec<Binding<'a>>)>,
    is_in_batch: bool,
}

#[derive(Clone)]
pub struct Binding<'a> {
    pub declaration: &'a Declaration,
    /// The file's columns or its one array that make up the value; none if it is the whole file.
    pub members: Vec<usize>,
}

impl<'a> Plan<'a> {
    /// In a batch, a file that has no name may be meant for other scripts only.
    pub fn new(declarations: &'a [Declaration], data: &'a Data, is_in_batch: bool) -> Result<Self> {
        let mut plan = Self {
            wanted: Declared::new(wanted(declarations)),
            params: Declared::new(declarations.iter().filter(|it| it.role == Role::Param)),
            bound: HashSet::new(),
            opener: Opener::new(data.tables),
            values: Vec::new(),
            files: Vec::new(),
            is_in_batch,
        };
        for argument in &data.params {
            plan.add_param(argument)?;
        }
        let inputs =
            data.inputs.iter().map(|text| Argument::parse(text)).collect::<Result<Vec<_>>>()?;
        // What is given by name comes first, and leaves the rest to the other files.
        let mut unnamed = Vec::new();
        for argument in inputs {
            match argument.name {
                Some(name) => plan.add_named(name, argument)?,
                None => unnamed.push(argument),
            }
        }
        plan.add_unnamed(unnamed)?;
        plan.check_complete()?;
        Ok(Self { files: input::merge(plan.files), ..plan })
    }

    fn unbound(&self) -> Vec<&'a Declaration> {
        self.wanted.all.iter().copied().filter(|it| !self.bound.contains(&*it.name)).collect()
    }

    fn mark_bound(&mut self, declaration: &'a Declaration) -> Result<()> {
        match self.bound.insert(&declaration.name) {
            true => Ok(()),
            false => Err(mistake!("`{}` is given twice", declaration.name)),
        }
    }

    fn add_param(&mut self, argument: &str) -> Result<()> {
        let (name, text) = param::split(argument)?;
        if self.wanted.names.has(name) && !self.params.names.has(name) {
            return Err(mistake!("`{name}` is an input, not a param: give it with -i {name}=FILE"));
        }
        match self.params.select(name, "param")?[..] {
            [declaration] if declaration.name == name => {
                self.mark_bound(declaration)?;
                self.values.push((name.to_owned(), param::parse(declaration, text)?));
                Ok(())
            }
            ref fields => {
                let fields = list(fields.iter().map(|field| &field.name));
                Err(mistake!("`{name}` is a struct: give {fields} each with a -p of its own"))
            }
        }
    }

    fn add_named(&mut self, name: &str, argument: Argument<'a>) -> Result<()> {
        let declarations = self.wanted.select(name, "input")?;
        declarations.iter().try_for_each(|declaration| self.mark_bound(declaration))?;
        let input = self.opener.open(argument, Spellings::of(&declarations).sought())?;
        let bindings = match declarations[..] {
            [declaration] if declaration.name == name => vec![bind_whole(&input, declaration)?],
            _ => bind_fields(&input, name, &declarations)?,
        };
        self.files.push((input, bindings));
        Ok(())
    }

    fn add_unnamed(&mut self, arguments: Vec<Argument<'a>>) -> Result<()> {
        let open = self.unbound();
        let spellings = Spellings::of(&open);
        let sought = spellings.sought();
        let inputs = arguments.into_iter().map(|it| self.opener.open(it, sought.clone()));
        let (by_member, whole): (Vec<_>, Vec<_>) =
            inputs.collect::<Result<Vec<_>>>()?.into_iter().partition(Input::binds_by_member);
        for input in by_member {
            let mut bindings = Vec::new();
            for (&declaration, names) in open.iter().zip(&spellings.0) {
                // A column is no value for a param, though an `.npz` file's array is.
                if declaration.role == Role::Param && matches!(input.content(), Content::Table(_)) {
                    continue;
                }
                if let Some(members) = find_members(&input, declaration, names)? {
                    self.mark_bound(declaration).map_err(|why| input.error(why))?;
                    bindings.push(Binding { declaration, members });
                }
            }
            self.files.push((input, bindings));
        }
        let is_only = whole.len() == 1;
        for input in whole {
            // Of several files, one that is not an input's namesake may well be another script's.
            let is_for = |open: &&Declaration| {
                open.role != Role::Param && (is_only || open.name == input.stem())
            };
            if self.is_in_batch && !self.unbound().iter().any(is_for) {
                continue;
            }
            let binding = bind_whole(&input, self.implied_by(&input)?)?;
            self.mark_bound(binding.declaration)?;
            self.files.push((input, vec![binding]));
        }
        Ok(())
    }

    /// The input that a file with no name is for: the only one left, or the file's namesake.
    fn implied_by(&self, input: &Input) -> Result<&'a Declaration> {
        let path = input.argument.path;
        let stem = input.stem();
        let mut open = self.unbound();
        open.retain(|declaration| declaration.role != Role::Param);
        match open[..] {
            [] => Err(input.error("the script has no input left for it")),
            [only] => Ok(only),
            [first, ..] => open.iter().copied().find(|input| input.name == stem).ok_or_else(|| {
                let (all, first) = (list(open.iter().map(|input| &input.name)), &first.name);
                mistake!("say which of {all} {path} is for, as in -i {first}={path}")
            }),
        }
    }

    fn check_complete(&mut self) -> Result<()> {
        let unnamed = self.files.iter().filter(|(input, _)| input.argument.name.is_none());
        let searched = unnamed.filter(|(input, _)| input.has_members());
        let offers: String =
            searched.map(|(input, _)| format!("; {}", input.describe_members())).collect();
        if let Some(missing) = self.unbound().into_iter().find(|wanted| !wanted.has_default) {
            let (name, ty) = (&missing.name, declared_type(missing));
            return Err(match missing.role {
                Role::Param => {
                    mistake!("the param `{name}` ({ty}) is missing: add -p {name}=VALUE")
                }
                _ => mistake!("the input `{name}` ({ty}) is missing: add -i {name}=FILE{offers}"),
            });
        }
        if self.is_in_batch {
            self.files.retain(|(_, bindings)| !bindings.is_empty());
        }
        match self.files.iter().find(|(_, bindings)| bindings.is_empty()) {
            Some((input, _)) => Err(input
                .error(format_args!("the script uses none of it; {}", input.describe_members()))),
            None => Ok(()),
        }
    }
}

/// Declarations that can be looked up by name.
struct Declared<'a> {
    all: Vec<&'a Declaration>,
    names: NameIndex,
}

impl<'a> Declared<'a> {
    fn new(all: impl Iterator<Item = &'a Declaration>) -> Self {
        let all: Vec<_> = all.collect();
        Self { names: NameIndex::new(all.iter().map(|declaration| &declaration.name)), all }
    }

    fn select(&self, name: &str, kind: &str) -> Result<Vec<&'a Declaration>> {
        Ok(names::select(&self.names, name, kind)?.into_iter().map(|at| self.all[at]).collect())
    }
}

/// For each of some declarations, the names under which a file may hold it. A struct's field also
/// goes without the struct's name, unless that would be ambiguous among them.
struct Spellings<'a>(Vec<Vec<&'a str>>);

impl<'a> Spellings<'a> {
    fn of(declarations: &[&'a Declaration]) -> Self {
        let field = |name: &'a str| name.split_once('.').map_or(name, |(_, field)| field);
        let names = || declarations.iter().map(|declaration| declaration.name.as_str());
        let mut counts = HashMap::<_, usize>::new();
        names().for_each(|name| *counts.entry(field(name)).or_default() += 1);
        let spell = |name| match field(name) {
            short if short != name && counts[short] == 1 => vec![name, short],
            _ => vec![name],
        };
        Self(names().map(spell).collect())
    }

    fn sought(&self) -> Rc<NameIndex> {
        NameIndex::new(self.0.iter().flatten()).into()
    }
}

/// The members that hold `declaration` under one of its `names`.
fn find_members(
    input: &Input,
    declaration: &Declaration,
    names: &[&str],
) -> Result<Option<Vec<usize>>> {
    for name in names {
        let members = match (input.content(), &declaration.shape[..]) {
            (Content::Table(_), &[_, width]) => find_components(input, name, width)?,
            (Content::Table(_), [_, _, ..]) => None,
            _ => input.find(name)?.map(|member| vec![member]),
        };
        if members.is_some() {
            return Ok(members);
        }
    }
    Ok(None)
}

/// The columns `v_0`, `v_1`… as results are written, or a vector's `v.x`, `v_x` or `vx`….
fn find_components(input: &Input, name: &str, width: Option<usize>) -> Result<Option<Vec<usize>>> {
    let mut numbered = Vec::new();
    while let Some(column) = input.find(&files::component_name(name, numbered.len()))? {
        numbered.push(column);
    }
    if !numbered.is_empty() {
        return Ok(Some(numbered));
    }
    let Some(width @ 2..=4) = width else { return Ok(None) };
    for joint in [".", "_", ""] {
        let columns =
            "xyzw"[..width].chars().map(|axis| input.find(&format!("{name}{joint}{axis}")));
        if let Some(columns) = columns.collect::<Result<_>>()? {
            return Ok(Some(columns));
        }
    }
    Ok(None)
}

/// Binds a whole file, or the columns picked from it, to one declaration.
fn bind_whole<'a>(input: &Input, declaration: &'a Declaration) -> Result<Binding<'a>> {
    let name = &declaration.name;
    let members = match (input.content(), &declaration.shape[..]) {
        (Content::Array(_) | Content::Image(_), _) => Vec::new(),
        (Content::Archive(_), _) | (Content::Table(_), [] | [_]) => vec![input.chosen_one(name)?],
        (Content::Table(_), &[_, width]) => {
            let unpicked = input.argument.picks.is_empty();
            let named = if unpicked { find_components(input, name, width)? } else { None };
            let columns = named.map_or_else(|| input.chosen(), Ok)?;
            if let Some(width) = width.filter(|&width| width != columns.len()) {
                return Err(mistake!(
                    "`{name}` takes {}, not {}; {}; pick them, as in -i {name}={}:a,b",
                    counted(width, "column"),
                    columns.len(),
                    input.describe_members(),
                    input.argument.path,
                ));
            }
            columns
        }
        (Content::Table(_), _) => {
            let ty = declared_type(declaration);
            return Err(input.error(format_args!("a table has two axes, but `{name}` is {ty}")));
        }
    };
    Ok(Binding { declaration, members })
}

/// Binds the fields of the struct `name`: by their names, or in order to the columns picked.
fn bind_fields<'a>(
    input: &Input,
    name: &str,
    fields: &[&'a Declaration],
) -> Result<Vec<Binding<'a>>> {
    if !input.has_members() {
        return Err(input.error(format_args!("the struct `{name}` takes a table or an .npz file")));
    }
    if input.argument.picks.is_empty() {
        let bind = |(&declaration, names): (&&'a Declaration, Vec<&str>)| {
            let missing =
                || mistake!("`{}` is missing: {}", declaration.name, input.describe_members());
            let members = find_members(input, declaration, &names)?.ok_or_else(missing)?;
            Ok(Binding { declaration, members })
        };
        return fields.iter().zip(Spellings::of(fields).0).map(bind).collect();
    }
    let width = |field: &Declaration| match (input.content(), &field.shape[..]) {
        (Content::Table(_), &[_, Some(width)]) => width,
        _ => 1,
    };
    let mut picked = input.chosen()?.into_iter();
    let needed = fields.iter().map(|field| width(field)).sum();
    if picked.len() != needed {
        let (needed, picked) = (counted(needed, "column"), picked.len());
        return Err(input.error(format_args!("the struct `{name}` takes {needed}, not {picked}")));
    }
    let bind = |&declaration: &&'a Declaration| Binding {
        declaration,
        members: picked.by_ref().take(width(declaration)).collect(),
    };
    Ok(fields.iter().map(bind).collect())
}
