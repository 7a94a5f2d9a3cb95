//! A folder of Parquet files that are the parts of one table, as Dask and Spark write it.

use std::path::{Path, PathBuf};

use crate::Result;

/// The files of `folder`, with `part.10` after `part.9`.
pub fn parts(folder: &Path) -> Result<Vec<PathBuf>> {
    let refuse = |why: &dyn std::fmt::Display| mistake!("cannot read {}: {why}", folder.display());
    let mut parts = Vec::new();
    for entry in folder.read_dir().map_err(|why| refuse(&why))? {
        let entry = entry.map_err(|why| refuse(&why))?;
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        // Such as `_SUCCESS`, `_metadata` and `.part-0.parquet.crc`.
        if name.starts_with(['_', '.']) {
            continue;
        }
        if path.is_dir() {
            return Err(refuse(&match name.split_once('=') {
                Some((key, _)) => format!(
                    "it is partitioned by `{key}`, whose values are only in the names of its \
                     folders; give one of those, or save the table without partitions"
                ),
                None => format!("it holds the folder {name}, and not just Parquet files"),
            }));
        }
        if !path.is_file() {
            return Err(refuse(&format_args!("{name} in it is not a Parquet file")));
        }
        parts.push((name, path));
    }
    if parts.is_empty() {
        return Err(refuse(&"it is a folder with no Parquet files"));
    }
    parts.sort_by(|(a, _), (b, _)| natord::compare(a, b).then(a.cmp(b)));
    Ok(parts.into_iter().map(|(_, path)| path).collect())
}
