//! Bodies are compiled with only the declarations that they need, which must change no meaning.

use gpuvm::{Array, Error, Inputs, Script};

use crate::ensure;
use crate::folder::Folder;
use crate::harness::{Outcome, Suite, same};
use crate::target::Target;

pub fn register(suite: &mut Suite) {
    suite.add_on(Target::ALL, "bodies/each name keeps its meaning", each_name_keeps_its_meaning);
    suite.add("bodies/a hint draws on every declaration", a_hint_draws_on_every_declaration);
}

fn each_name_keeps_its_meaning(target: Target) -> Outcome {
    let folder = Folder::new()?;
    folder.write(
        "low.gs",
        "const _T = [5.0, 6.0]\nfn pick(r: f32[2]) -> f32 { return _T[i32(r[0])] }",
    )?;
    folder.write("high.gs", "use \"low.gs\"\nconst SEVEN = 7")?;
    folder.write(
        "main.gs",
        "const _T = [3.0, 4.0]
        use \"high.gs\"
        in unused: f32[pi]
        const x1 = 100
        const ROW = [1.0, 2.0]
        fn size() -> f32 { return f32(pi) }
        fn sin(v: f32) -> f32 { return v + x1 }
        fn `odd name`() -> f32 { return sin(1) }
        extern fn f[m](x: f32[2]) -> f32
        const cos = 9
        extern fn g(x: f32[2]) -> f32
        out y: f32[m + 1]
        parallel k in 0..m { y[k] = f[k](ROW) }
        y[m] = g(ROW)",
    )?;
    let cases = [
        ("pick(x)", 6.0),
        ("_T[i32(x0)]", 4.0),
        ("size()", 3.0),
        ("x1", 100.0),
        ("ROW1 * SEVEN", 14.0),
        ("sin(0)", 100.0),
        ("`odd name`()", 101.0),
        ("cos(0)", 1.0),
    ];
    let (script, unused) = (Script::load(folder.path("main.gs"))?, Array::new(&[3], &[0f32; 3])?);
    let g = script.bodies("g", &["cos"])?;
    // Each is compiled alone, so that no other brings in what it needs.
    for (text, value) in cases {
        let f = script.bodies("f", &[text])?;
        let inputs =
            Inputs::new().with("unused", &unused).with_bodies("f", &f).with_bodies("g", &g);
        let outputs = script.run(&inputs, &target.options()?)?;
        same((text, outputs.get("y").and_then(Array::as_slice)), (text, Some(&[value, 9f32][..])))?;
    }
    Ok(())
}

fn a_hint_draws_on_every_declaration() -> Outcome {
    let source = "fn protected() -> f32 { return 1 }\nextern fn f() -> f32\nlet _ = f()";
    let error = Script::compile("a.gs", source)?.bodies("f", &["protectd()"]).err();
    let has_hint = matches!(&error, Some(Error::Compile(why)) if why.contains("mean `protected`"));
    ensure!(has_hint, "{error:?}");
    Ok(())
}
