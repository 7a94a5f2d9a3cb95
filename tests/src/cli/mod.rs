//! The `gpuvm` command, run as a user runs it.

mod batches;
mod commands;
mod eval;
#[cfg(target_os = "linux")]
mod faults;
mod frames;
mod functions;
mod images;
mod inputs;
#[cfg(target_os = "linux")]
mod limits;
mod outputs;
mod overwriting;
mod tables;
#[cfg(unix)]
mod text;
mod watch;

use crate::folder::{Folder, Printed};
use crate::harness::{Outcome, Suite, same};

/// Registers functions of a [`Folder`] under their own names.
macro_rules! cases {
    ($suite:ident: $($case:ident),* $(,)?) => {
        $($suite.add(concat!("cli/", stringify!($case)), || $case(&super::sample_folder()?));)*
    };
}
use cases;

pub fn register(suite: &mut Suite) {
    batches::register(suite);
    commands::register(suite);
    inputs::register(suite);
    tables::register(suite);
    images::register(suite);
    outputs::register(suite);
    overwriting::register(suite);
    eval::register(suite);
    frames::register(suite);
    functions::register(suite);
    #[cfg(unix)]
    text::register(suite);
    watch::register(suite);
    #[cfg(target_os = "linux")]
    faults::register(suite);
    #[cfg(target_os = "linux")]
    limits::register(suite);
}

const DOUBLE: &str = "\
in x: f32[n]
param k = 2.0
out y: f32[n]
out total: f32
parallel i in 0..n { y[i] = k * x[i]; total += x[i] }
";

/// What each test starts with.
fn sample_folder() -> Outcome<Folder> {
    let folder = Folder::new()?;
    folder.write("double.gs", DOUBLE)?;
    folder.write("x.csv", "x\n1\n2.5\n")?;
    Ok(folder)
}

/// A PNG file of these chunks, each a kind and its data.
fn png(chunks: &[(&str, &[u8])]) -> Vec<u8> {
    let mut file = b"\x89PNG\r\n\x1a\n".to_vec();
    for (kind, data) in chunks {
        let body = [kind.as_bytes(), data].concat();
        file.extend((data.len() as u32).to_be_bytes());
        file.extend(&body);
        file.extend(crc32fast::hash(&body).to_be_bytes());
    }
    file
}
