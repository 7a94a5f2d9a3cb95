//! A script's outline: its declarations, its functions and its top-level code.

use gpuvm_kernel::{Element, Scalar, Type};

use super::super::tree::{Block, Expr, Function, Place, Ty};
use super::code::Code;
use super::lists::List;
use super::{Access, Extent, Name, Scope, Signature, Writer};

impl Writer {
    pub(super) fn script(&mut self) {
        if self.chance(40) {
            let fields: Vec<_> = (0..self.random.usize(1..=3))
                .map(|at| (format!("m{at}"), self.any_type()))
                .collect();
            let list: Vec<_> =
                fields.iter().map(|(name, ty)| format!("{name}: {}", ty.name())).collect();
            self.line(format!("struct Pack {{ {} }}", list.join(", ")));
            self.structure = Some(Ty::Struct("Pack".into(), fields.into()));
        }
        self.dimensions();
        (0..self.random.usize(self.length.inputs.clone())).for_each(|_| self.array("in"));
        (0..self.random.usize(1..=3)).for_each(|_| self.constant());
        for _ in 0..self.random.usize(self.length.written_arrays.clone()) {
            let keyword = self.one_of(&["out", "out", "out", "inout", "inout", "var"]);
            self.array(keyword);
        }
        for _ in 0..self.random.usize(self.length.totals.clone()) {
            let ty = self.any_type();
            let name = self.cell("t", ty, Vec::new(), Access::Write);
            self.global("out", name);
        }
        if self.interpretations > 0 {
            self.declare_trees();
        }
        if self.chance(20) {
            self.declare_lists();
        }
        (0..self.random.usize(self.length.functions.clone())).for_each(|_| self.function());
        self.declare_reducers();
        if self.chance(25) {
            self.declare_generic();
        }

        let digest = self.cell("digest", Ty::U32, Vec::new(), Access::Write);
        self.global("out", digest);
        (self.scope.digest, self.scope.is_sequential) = (self.scope.names.pop(), true);
        let mut main = Block::new();
        self.stage(&mut main);
        for _ in 0..self.one_of(self.length.more_stages) {
            self.room = if self.steering > 0 { 7 } else { 4 };
            main.extend(self.statements(2));
            match self.chance(35) {
                true => self.repeated_stage(&mut main),
                false => self.stage(&mut main),
            }
        }
        if !self.scope.lists.is_empty() {
            self.open_list(&mut main);
        }
        self.effectful(&mut main);
        self.room = self.length.last_statements;
        main.extend(self.statements(2));
        self.program.main = main;
    }

    /// Three sizes, few of them a multiple of a warp, and the input that binds them.
    fn dimensions(&mut self) {
        let [short, tiny] = [self.random.usize(1..=7), self.random.usize(1..=3)];
        let sizes = match self.random.u32(..20) {
            0 => [self.random.usize(1000..3000), tiny, 1],
            1 => [tiny, self.random.usize(300..1200), 1],
            2..5 => [self.random.usize(100..300), tiny, 1],
            5..8 => [short, self.random.usize(20..70), 1],
            8 => [tiny, short, self.random.usize(20..40)],
            9..15 => [self.random.usize(30..70), tiny, self.random.usize(1..=2)],
            _ => [self.random.usize(1..30), short, tiny],
        };
        for (text, size) in ["n", "m", "k"].into_iter().zip(sizes) {
            let slot = self.cell(text, Ty::I32, Vec::new(), Access::Read).slot;
            self.program.cells[slot].data[0] = Scalar::new(size as i32);
            let name = Name {
                slot,
                text: text.into(),
                ty: Ty::I32,
                extents: Vec::new(),
                access: Access::Read,
                within: None,
            };
            self.dims.push(Extent { code: name.variable(), size });
            self.scope.names.push(name);
        }
        let ty = self.one_of(&[Ty::F32, Ty::I32]);
        let name = self.cell("a", ty, self.dims.clone(), Access::Read);
        self.global("in", name);
    }

    fn array(&mut self, keyword: &str) {
        let mut extents = if self.chance(82) { self.axes() } else { Vec::new() };
        if extents.is_empty() || (extents.len() == 1 && self.chance(35)) {
            let count = self.one_of(&[1, 1, 1, 2]);
            extents.extend((0..count).map(|_| Extent::fixed(self.random.usize(1..=5))));
        }
        let (ty, narrow) = self.element_type();
        let access = if keyword == "in" { Access::Read } else { Access::Write };
        // A twin is there to be swapped with.
        let twin =
            (keyword != "in" && self.chance(30)).then(|| self.one_of(&["out", "inout", "var"]));
        for keyword in [keyword].into_iter().chain(twin) {
            let name = self.cell("a", ty.clone(), extents.clone(), access.clone());
            self.program.cells[name.slot].narrow = narrow;
            self.global(keyword, name);
        }
    }

    /// How an element reads, and how it is stored if that is narrower.
    pub(super) fn element_type(&mut self) -> (Ty, Option<Element>) {
        let narrow = self.chance(15).then(|| self.one_of(&Element::ALL[Type::ALL.len()..]));
        (if narrow.is_some() { Ty::I32 } else { self.any_type() }, narrow)
    }

    /// A param, a constant or a table.
    fn constant(&mut self) {
        if self.chance(15) {
            let ty = self.any_type();
            let name = self.cell("c", ty, Vec::new(), Access::Read);
            return self.global("param", name);
        }
        let (ty, is_table) = (Ty::Scalar(self.number_type()), self.chance(30));
        let extents = Vec::from_iter(is_table.then(|| Extent::fixed(self.random.usize(1..=8))));
        let name = self.cell("c", ty, extents, Access::Read);
        let keyword = if is_table { "const" } else { self.one_of(&["const", "param", "param"]) };
        if keyword == "param" && self.chance(70) {
            return self.global(keyword, name);
        }
        self.fill(&name);
        let values: Vec<_> =
            self.program.cells[name.slot].data.iter().map(Scalar::to_string).collect();
        let value = if is_table { format!("[{}]", values.join(", ")) } else { values.concat() };
        self.line(format!("{keyword} {}: {} = {value}", name.text, self.spelling(&name)));
        self.constants.extend((keyword == "const").then(|| name.clone()));
        self.scope.names.push(name);
    }

    pub(super) fn global(&mut self, keyword: &str, name: Name) {
        self.line(format!("{keyword} {}: {}", name.text, self.spelling(&name)));
        if ["in", "inout", "param"].contains(&keyword) {
            self.fill(&name);
            self.program.inputs.push(name.slot);
        }
        if ["out", "inout"].contains(&keyword) {
            self.program.results.push(name.slot);
        }
        self.scope.names.push(name);
    }

    fn fill(&mut self, name: &Name) {
        let mut data = std::mem::take(&mut self.program.cells[name.slot].data);
        let range = self.program.cells[name.slot].narrow.and_then(Element::narrow_range);
        for item in &mut data {
            *item = match range {
                Some((least, most)) => Scalar::new(self.random.i32(least..=most)),
                None => self.scalar(item.ty),
            };
        }
        self.program.cells[name.slot].data = data;
    }

    /// A function with stages, or one that items may call, and which so sees only what is
    /// read-only.
    fn function(&mut self) {
        let has_stages = self.chance(15);
        let result = self.chance(if has_stages { 40 } else { 92 }).then(|| self.any_type());
        let mut params: Vec<Name> =
            (0..self.random.usize(1..=3)).map(|_| self.value_param()).collect();
        let pushes = !self.scope.lists.is_empty() && (has_stages || self.chance(35));
        let is_fragile = !has_stages && !pushes && result.is_some() && self.chance(20);
        let is_extern = !has_stages && !pushes && self.chance(35);
        if is_extern {
            params[0] = self.cell("x", Ty::I32, Vec::new(), Access::Read);
        }
        match self.random.u32(..10) {
            _ if has_stages => {}
            0..4 => params.push(self.array_param()),
            4 => params.push(self.generator_cell()),
            5 | 6 if !is_fragile => {
                let ty = self
                    .name_where(|name| matches!(name.access, Access::Write))
                    .expect("there is a result")
                    .ty;
                params.push(self.cell("x", ty, Vec::new(), Access::Write));
            }
            _ => {}
        }
        let spelt = |param: &Name| match param.access {
            Access::Drawn => format!("{}: Rng", param.text),
            Access::Write if param.extents.is_empty() => {
                format!("inout {}: {}", param.text, self.spelling(param))
            }
            // Without `in`, a body may write its argument, which some callers cannot allow.
            Access::Read if param.has_rows() && (is_extern || param.slot.is_multiple_of(2)) => {
                format!("in {}: {}", param.text, self.spelling(param))
            }
            _ => format!("{}: {}", param.text, self.spelling(param)),
        };
        let list = Vec::from_iter(params.iter().map(spelt)).join(", ");
        let arrow = result.as_ref().map_or(String::new(), |ty| format!(" -> {}", ty.name()));
        let heading = format!("({list}){arrow}");
        let (name, suits_bodies) = (format!("fun{}", self.functions.len()), false);
        let mut signature = Signature {
            name,
            params,
            result,
            has_stages,
            pushes,
            is_fragile,
            suits_bodies,
            table: None,
        };
        let bodies = if is_extern {
            self.external(&mut signature, &heading)
        } else {
            self.line(format!("fn {}{heading} {{", signature.name));
            self.suits_bodies = !has_stages && !pushes;
            let mut names = self.scope.names.clone();
            names.retain(|name| has_stages || matches!(name.access, Access::Read));
            let lists = self.scope.lists.iter().filter(|_| pushes).cloned();
            let lists =
                lists.map(if has_stages { List::kept } else { List::only_pushed }).collect();
            let body = self.definition(&signature, Scope { names, lists, ..Scope::default() });
            signature.suits_bodies = self.suits_bodies;
            vec![body]
        };
        let params = signature.params.iter().map(|param| param.slot).collect();
        self.program.functions.push(Function { params, bodies });
        self.functions.push(signature);
    }

    /// An `extern fn`, single or a table, and after it its bodies.
    fn external(&mut self, signature: &mut Signature, heading: &str) -> Vec<Block> {
        let (name, count) = (signature.name.clone(), self.random.usize(1..=3));
        signature.table = (count > 1).then(|| Extent::fixed(count));
        let size = match count {
            1 => String::new(),
            2 => "[2]".into(),
            _ => format!("[{name}_count]"),
        };
        self.line(format!("extern fn {name}{size}{heading}"));
        // A body cannot see the first size, which serves elsewhere as a number that is not known.
        let unknown = std::mem::replace(&mut self.dims[0].code, signature.params[0].variable());
        self.is_in_body = true;
        let body = |_| {
            let start = self.line("{");
            let outer = Scope { names: self.constants.clone(), ..Scope::default() };
            (self.definition(signature, outer), start..self.program.lines.len())
        };
        let (bodies, lines) = (0..count).map(body).unzip();
        (self.dims[0].code, self.is_in_body) = (unknown, false);
        self.program.externs.push((name, lines));
        bodies
    }

    /// All after a function's opening brace. It sees its params, and what `outer` holds.
    pub(super) fn definition(&mut self, signature: &Signature, mut outer: Scope) -> Block {
        let Signature { params, result, has_stages, .. } = signature;
        outer.names.extend_from_slice(params);
        let body = self.nested(|writer| {
            writer.scope = Scope {
                is_sequential: *has_stages,
                is_item: !has_stages,
                returns: Some(result.clone()),
                ..outer
            };
            match signature.is_fragile {
                true => writer.with_hazards(3, |writer| writer.function_body(signature)),
                false => writer.function_body(signature),
            }
        });
        self.line("}");
        body
    }

    fn function_body(&mut self, Signature { params, result, is_fragile, .. }: &Signature) -> Block {
        let mut body = Block::new();
        self.digest(&mut body);
        self.room = self.random.usize(1..=self.length.function_statements);
        body.extend(self.statements(4));
        for param in params.iter().filter(|param| matches!(param.access, Access::Write)) {
            self.assignment(param, &mut body);
        }
        if let Some(target) = self.name_where(|name| matches!(name.access, Access::Reduced(..))) {
            self.assignment(&target, &mut body);
        }
        if *is_fragile {
            self.assertion(&[2, 3, 7], &mut body);
        }
        self.last_pushes(&mut body);
        if self.scope.is_sequential {
            self.stage(&mut body);
        }
        if result.is_some() {
            self.return_of(result.as_ref(), &mut body);
        }
        body
    }

    pub(super) fn value_param(&mut self) -> Name {
        let ty = self.any_type();
        self.cell("x", ty, Vec::new(), Access::Read)
    }

    /// An array of one axis, whose size gets a name of its own.
    fn array_param(&mut self) -> Name {
        let model = self.name_where(|name| !name.extents.is_empty()).expect("there is an input");
        let access = self.one_of(&[Access::Read, Access::Read, Access::Write]);
        self.array_param_of(model.ty, access)
    }

    pub(super) fn array_param_of(&mut self, ty: Ty, access: Access) -> Name {
        let slot = self.program.cells.len();
        let code = Code::atom(format!("size{slot}"), Expr::Length(Place::whole(slot)));
        self.cell("arg", ty, vec![Extent { code, size: 1 }], access)
    }
}
