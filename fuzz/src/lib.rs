//! What must hold for any input to each of our parsers. A fuzz target calls one function here, and
//! a panic is a finding.

use std::sync::LazyLock;

use gpuvm_asm::assembly::{assemble, disassemble};
use gpuvm_asm::file::{decode, encode};
use gpuvm_asm::lower::{PackedChunk, Settings, lower, lower_chunk};
use gpuvm_asm::optimise::optimise;
use gpuvm_asm::plan::Catch;
use gpuvm_asm::program::ExternId;
use gpuvm_asm::program::primitives::PrimitiveSet;
use gpuvm_asm::script::bodies::{BodyCompiler, Mode, Refusal};
use gpuvm_asm::script::formula::{Formula, Input, InputType, NO_CONTEXT, Typing};
use gpuvm_asm::script::trees::text::Codec;
use gpuvm_asm::{Diagnostic, Program, Verified, verify};
use gpuvm_kernel::Element;

const SETTINGS: [Settings; 2] = [
    Settings {
        fuel: None,
        fast_math: false,
        huge_arrays: false,
        bodies_may_fail: false,
        catch: Catch::Nothing,
    },
    Settings {
        fuel: Some(100),
        fast_math: true,
        huge_arrays: true,
        bodies_may_fail: true,
        catch: Catch::Nothing,
    },
];

/// A script is refused with places, or gives bytecode that is valid before and after optimising.
pub fn script(source: &str) {
    match gpuvm_asm::script::compile("fuzz.gs", source) {
        Ok(compiled) => {
            check_places(source, &compiled.warnings);
            check_compiled(compiled.program);
        }
        Err(errors) => check_refusal(source, &errors),
    }
}

/// The same for a text taken as a formula over arrays, and as the body of an `extern fn`.
pub fn formula(source: &str) {
    if let Err(errors) = formula_over_arrays(source) {
        check_refusal(source, &errors);
    }

    static TREES: LazyLock<Program> = LazyLock::new(|| {
        let source = "primitives P = [+, -, *, /, **, neg, <, sin, fma]";
        gpuvm_asm::script::compile("set.gs", source).expect("it compiles").program
    });
    check_codec(&TREES.primitive_sets[0], source);

    static HOST: LazyLock<(Verified, BodyCompiler)> = LazyLock::new(|| {
        let compiled = gpuvm_asm::script::compile("host.gs", include_str!("host.gs"));
        let script = verify(compiled.expect("it compiles").program).expect("it is valid");
        let compiler = BodyCompiler::new(&script).expect("its scope fits it");
        (script, compiler)
    });
    let (script, compiler) = &*HOST;
    for id in (0..script.externs.len() as u32).map(ExternId) {
        match compiler.compile(script, id, &[source], Mode::Source) {
            Ok((chunk, warnings)) => {
                warnings.iter().for_each(|(_, warnings)| check_places(source, warnings));
                let chunk = PackedChunk::new(chunk);
                SETTINGS.into_iter().for_each(|settings| drop(lower_chunk(&chunk, settings, &[])));
            }
            Err(Refusal::Mistakes(found)) => check_refusal(source, &found[0].1),
            Err(other) => panic!("{other:?}"),
        }
    }
}

/// A text is refused with places, or gives a tree that can be decoded.
fn check_codec(set: &PrimitiveSet, source: &str) {
    let Ok(codec) = Codec::new(set, &["x", "y"]) else { return };
    match codec.encode(source) {
        Ok(tree) => {
            let tokens = tree.tokens.iter().map(|&token| token as i128);
            codec.decode(tokens, &tree.constants).expect("an encoded tree is whole");
        }
        Err(errors) => check_refusal(source, &errors),
    }
}

fn formula_over_arrays(source: &str) -> Result<(), Vec<Diagnostic>> {
    let formula = Formula::parse(source)?;
    let names = formula.free_names();
    let offered: Vec<&str> =
        names.candidates(source, &NO_CONTEXT).filter(|name| name.len() == 1).collect();
    // A name's letter decides its type and axes, so that the fuzzer can vary them.
    let input = |name| {
        let letter = usize::from(str::as_bytes(name)[0]);
        let element = Element::ALL[letter % Element::ALL.len()];
        let shape: Vec<usize> = (0..letter % 3).map(|axis| (letter + axis) % 5).collect();
        let typing = if shape.is_empty() { Typing::Weak } else { Typing::Strong };
        Input { name, ty: InputType::new(element, typing, &shape) }
    };
    let inputs: Vec<Input> =
        names.needs(source, &NO_CONTEXT, &offered)?.iter().map(|need| input(need.name)).collect();
    let compiled = formula.compile("formula", &inputs)?;
    check_places(source, &compiled.warnings);
    check_compiled(compiled.program);
    Ok(())
}

/// Assembly text is refused with a place, or is fit to run.
pub fn assembly(source: &str) {
    match assemble("fuzz.gasm", source) {
        Ok(program) => check_verified(&program),
        Err(error) => check_refusal(source, &[error]),
    }
}

/// A `.gvm` file, with its checksum mended, is refused or is fit to run.
pub fn bytecode(file: &[u8]) {
    let contents = &file[..file.len().saturating_sub(size_of::<u32>())];
    let mended = [contents, &crc32fast::hash(contents).to_le_bytes()].concat();
    let Ok(Ok(program)) = decode(&mended).map(verify) else { return };
    check_verified(&program);
    program.primitive_sets.iter().for_each(|set| check_codec(set, "-x * 2 + sin(1)"));
    // The file's scope is text that nothing has checked yet.
    let Ok(compiler) = BodyCompiler::new(&program) else { return };
    for id in (0..program.externs.len() as u32).map(ExternId) {
        for body in ["1", "{ }"] {
            if let Ok((chunk, _)) = compiler.compile(&program, id, &[body], Mode::Source) {
                lower_chunk(&PackedChunk::new(chunk), Settings::default(), &[]);
            }
        }
    }
}

/// A text table reads the same, or is refused, however it is cut into blocks.
#[cfg(feature = "table")]
pub fn table(text: &[u8]) {
    let [whole, cut] =
        [1 << 18, 48].map(|block_bytes| gpuvm_files::read_text_table(text, block_bytes));
    assert_eq!(whole.ok(), cut.ok());
}

fn check_compiled(mut program: Program) {
    verify(program.clone()).expect("the compiler's output is valid");
    optimise(&mut program);
    check_verified(&verify(program).expect("the optimiser keeps a program valid"));
}

fn check_verified(program: &Verified) {
    let from_text = assemble("again.gasm", &disassemble(program));
    assert_eq!(from_text.as_ref(), Ok(program), "it comes back from text");
    let from_bytes = verify(decode(&encode(program)).expect("it decodes"));
    assert_eq!(from_bytes.ok().as_ref(), Some(program), "it comes back from bytes");
    SETTINGS.into_iter().for_each(|settings| drop(lower(program, settings)));
}

fn check_refusal(source: &str, errors: &[Diagnostic]) {
    assert!(!errors.is_empty(), "a refusal gives a reason");
    check_places(source, errors);
}

fn check_places(source: &str, diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        assert!(source.get(diagnostic.span.clone()).is_some(), "{diagnostic:?} is not in the text");
        assert!(!diagnostic.render("fuzz", source).is_empty());
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    /// Each file in `seeds/` is an input that once failed, or one that a target starts from.
    fn replay(target: &str, check: impl Fn(&[u8])) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target);
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            println!("{}", path.display());
            check(&fs::read(path).unwrap());
        }
    }

    #[test]
    fn seeds_pass() {
        let text = |check: fn(&str)| move |bytes: &[u8]| check(str::from_utf8(bytes).unwrap());
        replay("script", text(super::script));
        replay("formula", text(super::formula));
        replay("assembly", text(super::assembly));
        replay("bytecode", super::bytecode);
        #[cfg(feature = "table")]
        replay("table", super::table);
    }
}
