//! Emits device functions and the calls to them: a script's routines, the bodies of an `extern fn`,
//! and the kernel library's `report_trap`.

use gpuvm_asm::plan::{Call, Invoke, Value, Var};
use gpuvm_asm::program::ExternId;

use super::emitter::{Emitter, load};
use super::text::{PtxValue, bits, label, ptx};

/// An argument of a PTX `call`: its type suffix (`b32` or `b64`), and its register or literal.
pub type CallOperand = (&'static str, String);

impl Emitter<'_> {
    /// The hidden arguments that each routine passes to its callees. `%private` is left out for a
    /// body, which has private arrays of its own, and for an object, which gets it along with
    /// `%links`.
    fn context(&self, is_body: bool) -> Vec<CallOperand> {
        let all = [
            ("b64", "%frame", true),
            ("b32", "%unit", true),
            ("b32", "%number", true),
            ("b64", "%private", self.private.1 > 0 && !is_body),
            ("b32", "%ticks", true),
        ];
        all.into_iter().filter(|word| word.2).map(|(bits, name, _)| (bits, name.into())).collect()
    }

    /// The `.func` for a routine other than the stage's entry, or a declaration if it is an object.
    pub fn function(&mut self, index: usize) -> String {
        if let Some(linked) = &self.code.routines[index].linked {
            return self.declare_object(index, linked);
        }
        let [results, parameters, body] = self.definition(index);
        format!(".func ({results}) {}routine{index}({parameters})\n{body}", self.prefix)
    }

    /// A function's result declaration, parameter list and body. Results lie 8 bytes apart,
    /// followed by the caller's new `%ticks`.
    pub fn definition(&mut self, index: usize) -> [String; 3] {
        let routine = &self.code.routines[index];
        self.begin_routine(index, 1);
        let (mut parameters, mut opening) = (Vec::new(), String::new());
        let is_body = index + 1 == self.code.routines.len();
        let mut context = self.context(is_body);
        match self.links.inside {
            Some(true) => context.extend(["%private", "%links"].map(|name| ("b64", name.into()))),
            None if is_body => self.declare_private(true, 1),
            _ => {}
        }
        for (bits, name) in context {
            ptx!(opening, "ld.param.{bits} {name}, [given{}]", parameters.len());
            parameters.push(format!(".param .{bits} given{}", parameters.len()));
        }
        for &param in &routine.params {
            let name = format!("given{}", parameters.len());
            load(&mut opening, "param", bits(param.ty), self.register(param), &name);
            parameters.push(format!(".param .{} {name}", bits(param.ty)));
        }

        let cost = self.steps_of(routine);
        self.charge(cost);
        for (at, &result) in routine.results.iter().enumerate() {
            let word = self.word(result);
            ptx!(self.text, "st.param.{} [results+{}], {word}", bits(word.ty()), 8 * at);
        }
        ptx!(self.text, "st.param.b32 [results+{}], %ticks", 8 * routine.results.len());
        ptx!(self.text, "ret");
        let (bytes, body) = (8 * (routine.results.len() + 1), self.end_routine(&opening));
        [format!(".param .align 8 .b8 results[{bytes}]"), parameters.join(", "), body]
    }

    /// The functions of every body that the stage may invoke.
    pub fn bodies(&mut self) -> String {
        let (mut text, script) = (String::new(), self.part);
        for &table in &script.code.externs {
            let library = self.plan.body_table(table);
            for index in 0..library.len() {
                self.switch_to(library.body(index), body_prefix(table, index));
                text.extend((0..self.code.routines.len()).map(|routine| self.function(routine)));
            }
        }
        self.switch_to(script, String::new());
        text
    }

    pub fn call(&mut self, call: &Call) {
        let (name, context) = match self.object_call(call.routine) {
            Some((name, links)) => (name, [self.context(true), links].concat()),
            None => (format!("{}routine{}", self.prefix, call.routine), self.context(false)),
        };
        let words = self.arguments_for(context, &call.arguments);
        self.call_routine(&name, &words, &call.results);
    }

    pub fn invoke(&mut self, invoke: &Invoke) {
        let (library, unique) = (self.plan.body_table(invoke.table), self.unique());
        let (words, index) =
            (self.arguments_for(self.context(true), &invoke.arguments), self.operand(invoke.index));
        if library.len() > 1 {
            let cases: Vec<String> =
                (0..library.len()).map(|case| format!("CASE{unique}_{case}")).collect();
            ptx!(
                self.text,
                "{} %word, {index}",
                if index.ty().is_wide() { "cvt.u32.u64" } else { "mov.b32" }
            );
            ptx!(self.text, "CASES{unique}: .branchtargets {}", cases.join(", "));
            ptx!(self.text, "brx.idx %word, CASES{unique}");
        }
        for case in 0..library.len() {
            let (prefix, entry) =
                (body_prefix(invoke.table, case), library.body(case).code.routines.len() - 1);
            label!(self.text, "CASE{unique}_{case}");
            self.call_routine(&format!("{prefix}routine{entry}"), &words, &invoke.results);
            ptx!(self.text, "bra INVOKED{unique}");
        }
        label!(self.text, "INVOKED{unique}");
    }

    fn arguments_for(
        &mut self,
        mut words: Vec<CallOperand>,
        arguments: &[Value],
    ) -> Vec<CallOperand> {
        for &argument in arguments {
            let word = self.word(argument);
            words.push((bits(word.ty()), word.to_string()));
        }
        words
    }

    fn call_routine(&mut self, name: &str, words: &[CallOperand], results: &[Var]) {
        let mut receive = String::new();
        for (at, &result) in results.iter().enumerate() {
            load(
                &mut receive,
                "param",
                bits(result.ty),
                self.register(result),
                &format!("out+{}", 8 * at),
            );
        }
        ptx!(receive, "ld.param.b32 %ticks, [out+{}]", 8 * results.len());
        let out = format!(".align 8 .b8 out[{}]", 8 * (results.len() + 1));
        write_call(&mut self.text, name, words, Some((&out, &receive)));
    }

    /// Reports a trap and ends the thread if `condition` holds. The thread's remaining items have
    /// higher numbers, so their traps would not be the one reported.
    pub fn trap_if(&mut self, condition: &str, site: u32, value: PtxValue, size: PtxValue) {
        if self.retries_traps {
            return ptx!(self.text, "@{condition} bra GUARDED");
        }
        let unique = self.unique();
        ptx!(self.text, "@{condition} bra TRAP{unique}");
        let report = *self.report.get_or_insert(unique);
        label!(self.cold, "TRAP{unique}");
        ptx!(self.cold, "mov.b32 %site, {}", self.part.first_site + site);
        ptx!(self.cold, "mov.b32 %size, {size}");
        if value.ty().is_wide() {
            ptx!(self.cold, "mov.b64 %at, {value}");
        } else {
            ptx!(self.cold, "mov.b32 %word, {value}");
            ptx!(self.cold, "cvt.u64.u32 %at, %word");
        }
        // All the traps of a routine share one call of `report_trap`, which the first emits.
        if report != unique {
            return ptx!(self.cold, "bra REPORT{report}");
        }
        label!(self.cold, "REPORT{report}");
        if self.links.inside.is_some() {
            ptx!(self.cold, "ld.global.nc.b32 %word, [%links]");
            ptx!(self.cold, "add.u32 %site, %site, %word");
        }
        let words = [
            ("b64", "%frame"),
            ("b32", "%unit"),
            ("b32", "%number"),
            ("b32", "%site"),
            ("b64", "%at"),
            ("b32", "%size"),
        ];
        write_call(
            &mut self.cold,
            "report_trap",
            &words.map(|(bits, name)| (bits, name.into())),
            None,
        );
        ptx!(self.cold, "exit");
    }
}

fn body_prefix(table: ExternId, index: usize) -> String {
    format!("body{}_{index}_", table.0)
}

/// `result` is the declaration of the parameter `out`, and the code that reads it.
pub fn write_call(
    text: &mut String,
    name: &str,
    words: &[CallOperand],
    result: Option<(&str, &str)>,
) {
    *text += "    {\n";
    for (index, (bits, word)) in words.iter().enumerate() {
        ptx!(text, ".param .{bits} in{index}");
        ptx!(text, "st.param.{bits} [in{index}], {word}");
    }
    let parameters =
        (0..words.len()).map(|index| format!("in{index}")).collect::<Vec<_>>().join(", ");
    match result {
        Some((declaration, receive)) => {
            ptx!(text, ".param {declaration}");
            ptx!(text, "call (out), {name}, ({parameters})");
            *text += receive;
        }
        None => ptx!(text, "call {name}, ({parameters})"),
    }
    *text += "    }\n";
}
