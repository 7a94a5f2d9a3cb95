//! Alpha, depth and scale, from an input image to an output.

use serde_json::{Value, json};

use super::{Folder, cases, same};
use crate::harness::{Outcome, Suite};

pub fn register(suite: &mut Suite) {
    cases!(suite: a_formula_leaves_alpha_alone, an_image_keeps_its_depth, another_scale_is_refused);
}

/// Writes an image of one pixel.
fn paint(folder: &Folder, name: &str, ty: &str, samples: &[u32]) -> Outcome {
    let stores: String =
        (0..).zip(samples).map(|(at, it)| format!("p[0, 0, {at}] = {it}\n")).collect();
    folder.write("paint.gs", format!("out p: {ty}[1, 1, {}]\n{stores}", samples.len()))?;
    folder.prints(&format!("run paint.gs -o {name}"), "")
}

fn samples(folder: &Folder, name: &str) -> Outcome<Value> {
    folder.write("samples.gs", "inout p: u16[1, 1, c]")?;
    Ok(folder.json(&format!("run samples.gs -i {name}"))?["p"][0][0].take())
}

fn a_formula_leaves_alpha_alone(folder: &Folder) -> Outcome {
    for (ty, pixel, negative) in [
        ("u8", &[10, 20, 30, 255][..], json!([245, 235, 225, 255])),
        ("u8", &[10, 255], json!([245, 255])),
        ("u16", &[1000, 3], json!([64_535, 3])),
        ("u8", &[10, 20, 30, 77], json!([245, 235, 225, 77])),
    ] {
        paint(folder, "a.png", ty, pixel)?;
        folder.prints("eval '1 - photo' -i photo=a.png -o r.png", "")?;
        same(samples(folder, "r.png")?, negative)?;
    }
    folder.fails("eval a -i a.png -o r.jpg", 2, "JPEG has no alpha")?;
    paint(folder, "opaque.png", "u8", &[1, 2, 3, 255])?;
    folder.prints("eval opaque -i opaque.png -o r.jpg", "")?;
    folder.prints("eval a+opaque -i a.png -i opaque.png -o r.png", "")?;
    same(samples(folder, "r.png")?, json!([11, 22, 33, 77]))?;
    paint(folder, "b.png", "u8", &[1, 2, 3, 4])?;
    folder.fails("eval a+b -i a.png -i b.png -o r.png", 2, "differ in transparency")
}

fn an_image_keeps_its_depth(folder: &Folder) -> Outcome {
    folder.write("floats.gs", "inout p: vec3[h, w]")?;
    folder.write("whole.gs", "inout p: i32[h, w, 3]")?;
    for pixel in [[1, 258, 65_534], [1, 2, 3]] {
        paint(folder, "p.png", "u16", &pixel)?;
        for command in ["eval p", "run floats.gs", "run whole.gs"] {
            folder.prints(&format!("{command} -i p.png -o r.png"), "")?;
            same(samples(folder, "r.png")?, json!(pixel))?;
            // The bit depth in the PNG header.
            same(std::fs::read(folder.path("r.png"))?[24], 16)?;
        }
        folder.prints("eval 'i32(p*255)' -i p.png -o r.png", "")?;
        same(std::fs::read(folder.path("r.png"))?[24], 8)?;
        same(samples(folder, "r.png")?, json!(pixel.map(|sample| sample / 257)))?;
    }
    Ok(())
}

fn another_scale_is_refused(folder: &Folder) -> Outcome {
    folder.write("m.csv", "0,50\n128,255\n")?;
    folder.fails("eval m -i m=m.csv -o m.png", 2, "these run from 0 to 255")?;
    folder.prints("eval m/255 -i m=m.csv -o m.png", "")?;
    folder.prints("eval 'clamp(m, 0, 1)' -i m=m.csv -o m.png", "")
}
