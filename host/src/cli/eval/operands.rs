//! Finds a formula's free names among the params and files.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use gpuvm_asm::script::formula::is_built_in;
use gpuvm_files::{Content, Depth, Integers};

use super::Operand;
use super::alpha::Alpha;
use super::rows::{Rows, Use};
use crate::api::formula::Formula;
use crate::cli::args::Data;
use crate::cli::input::{self, Argument, Input, Opener};
use crate::cli::names::NameIndex;
use crate::cli::{param, terminal};
use crate::{DType, Result};

pub struct Operands<'a> {
    params: Vec<Operand<'a>>,
    /// Each file, with what the formula takes from it.
    files: Vec<(Input<'a>, Vec<Use<'a>>)>,
}

/// Where a name's value may be found.
#[derive(Clone, Copy, PartialEq)]
enum OperandSource {
    Param,
    /// The whole of a file.
    File(usize),
    /// A column or array of a file.
    Member(usize),
}

impl<'a> Operands<'a> {
    pub fn resolve(formula: &'a Formula, data: &'a Data) -> Result<Self> {
        let params =
            data.params.iter().map(|text| param::untyped(text)).collect::<Result<Vec<_>>>()?;
        let sought = Rc::new(NameIndex::new(formula.candidates()));
        let mut opener = Opener::new(data.tables);
        let open = |text: &'a String| opener.open(Argument::parse(text)?, sought.clone());
        let inputs = data.inputs.iter().map(open).collect::<Result<Vec<_>>>()?;
        let offers = offers(formula, &params, &inputs)?;

        let mut uses: Vec<Vec<Use>> = inputs.iter().map(|_| Vec::new()).collect();
        let needs = formula.needs(&offers.iter().map(|&(name, _)| name).collect::<Vec<_>>())?;
        let mut by_name = HashMap::<_, Vec<_>>::new();
        offers.iter().for_each(|&(name, origin)| by_name.entry(name).or_default().push(origin));
        for need in &needs {
            let (name, is_elementwise) = (need.name, need.is_elementwise);
            let mut origins = by_name.get(name).into_iter().flatten().copied();
            let origin = origins.next();
            let (file, members) = match (origin, origins.find(|&other| Some(other) != origin)) {
                (Some(OperandSource::Member(first)), Some(OperandSource::Member(second))) => {
                    let [first, second] = [first, second].map(|file| inputs[file].argument.path);
                    return Err(mistake!(
                        "`{name}` is in both {first} and {second}; add -i {name}=FILE:{name}"
                    ));
                }
                (Some(OperandSource::Member(file)), _) => {
                    (file, Vec::from_iter(inputs[file].find(name)?))
                }
                (Some(OperandSource::File(file)), _) => match inputs[file].content() {
                    Content::Archive(_) => (file, vec![inputs[file].chosen_one(name)?]),
                    Content::Table(_) => (file, inputs[file].chosen()?),
                    Content::Array(_) | Content::Image(_) => (file, Vec::new()),
                },
                (Some(OperandSource::Param) | None, _) => continue,
            };
            uses[file].push(Use { name, members, is_elementwise });
        }

        let needed: HashSet<&str> = needs.iter().map(|need| need.name).collect();
        let (params, unused): (Vec<_>, Vec<_>) =
            params.into_iter().partition(|(name, _)| needed.contains(name));
        let (files, unread): (Vec<_>, Vec<_>) =
            inputs.into_iter().zip(uses).partition(|(_, uses)| !uses.is_empty());
        let unread = unread.iter().map(|(input, _)| input.argument.path);
        for name in unused.iter().map(|(name, _)| *name).chain(unread) {
            terminal::warn(format_args!("the formula does not use `{name}`"));
        }
        Ok(Self { params, files: input::merge(files) })
    }

    /// The params, and all else that is not in a table. If there is an `alpha` to keep their alpha
    /// channels in, images are just their colours.
    pub fn arrays(&self, mut alpha: Option<&mut Alpha>) -> Result<Vec<Operand<'a>>> {
        let mut arrays = self.params.clone();
        for (input, uses) in &self.files {
            for Use { name, members, .. } in uses {
                let array = match input.content() {
                    Content::Image(image) if let Some(alpha) = &mut alpha => {
                        alpha.split(image.picture()?)?
                    }
                    Content::Image(image) => {
                        let picture = image.picture()?;
                        let axes = if picture.channels() == 1 { 2 } else { 3 };
                        picture.to_array(DType::F32, &[None; 3][..axes])?
                    }
                    Content::Table(_) => continue,
                    content => content.stored(members)?,
                };
                arrays.push((name, crate::Array(array)));
            }
        }
        Ok(arrays)
    }

    /// That of the deepest image.
    pub fn image_depth(&self) -> Result<Depth> {
        self.files.iter().try_fold(Depth::default(), |depth, (input, _)| match input.content() {
            Content::Image(image) => Ok(depth.max(image.picture()?.depth(DType::F32))),
            _ => Ok(depth),
        })
    }

    pub fn tables(&self, integers: Option<Integers>) -> Result<Vec<Rows<'_>>> {
        let tables = self.files.iter().filter_map(|(input, uses)| match input.content() {
            Content::Table(table) => Some(Rows::new(&**table, uses, integers)),
            _ => None,
        });
        tables.collect()
    }
}

/// Every name on offer. Those that the user gave come before a file's own.
fn offers<'a: 'i, 'i>(
    formula: &'a Formula,
    params: &[Operand<'a>],
    inputs: &'i [Input<'a>],
) -> Result<Vec<(&'i str, OperandSource)>> {
    let (mut offers, mut given) = (Vec::<(&str, OperandSource)>::new(), HashSet::new());
    let named = inputs
        .iter()
        .enumerate()
        .filter_map(|(file, input)| Some((input.argument.name?, OperandSource::File(file))));
    for (name, origin) in params.iter().map(|(name, _)| (*name, OperandSource::Param)).chain(named)
    {
        if !given.insert(name) {
            return Err(mistake!("`{name}` is given twice"));
        }
        offers.push((name, origin));
    }

    let unnamed = || inputs.iter().enumerate().filter(|(_, input)| input.argument.name.is_none());
    for (file, input) in unnamed().filter(|(_, input)| input.binds_by_member()) {
        let members = input.offered();
        let exact: HashSet<&str> = members.iter().copied().collect();
        // Names in another letter case, though a column `PI` does not take the place of `pi`.
        let respelt = formula.candidates().filter(|name| {
            !exact.contains(name) && !matches!(input.find(name), Ok(None)) && !is_built_in(name)
        });
        offers.extend(
            members.iter().copied().chain(respelt).map(|name| (name, OperandSource::Member(file))),
        );
    }

    // Any other file is called as it is on disk, or else is the one name that is still missing.
    let mentioned: HashSet<&str> = formula.candidates().collect();
    for (file, input) in unnamed().filter(|(_, input)| !input.binds_by_member()) {
        let stem = input.stem();
        let name = if mentioned.contains(stem) {
            stem
        } else {
            missing_name(formula, &offers).unwrap_or(stem)
        };
        offers.push((name, OperandSource::File(file)));
    }
    Ok(offers)
}

/// The name that, with those on offer, gives the formula all that it needs.
fn missing_name<'a>(formula: &'a Formula, offers: &[(&str, OperandSource)]) -> Option<&'a str> {
    let known: Vec<&str> = offers.iter().map(|&(name, _)| name).collect();
    let is_known: HashSet<&str> = known.iter().copied().collect();
    let mut missing =
        formula.candidates().filter(|name| !is_known.contains(name) && !is_built_in(name));
    missing.find(|name| formula.needs(&[&known[..], &[name]].concat()).is_ok())
}
