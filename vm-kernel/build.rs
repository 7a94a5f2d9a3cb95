//! Hashes `kernel.ptx`, so that the kernel cache can tell builds apart without reading it.

use std::hash::{DefaultHasher, Hasher};

fn main() -> std::io::Result<()> {
    let mut hasher = DefaultHasher::new();
    hasher.write(&std::fs::read("kernel.ptx")?);
    println!("cargo::rustc-env=PTX_DIGEST={:016x}", hasher.finish());
    println!("cargo::rerun-if-changed=kernel.ptx");
    Ok(())
}
