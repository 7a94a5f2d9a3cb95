//! `gpuvm cache`: shows, fills or empties the kernel cache.

use std::io::ErrorKind;

use indicatif::HumanBytes;

use super::names::counted;
use super::terminal::{self, print};
use crate::Result;
use crate::device::Device;
use crate::device::cache::CacheSettings;

pub fn warm(device: usize) -> Result<()> {
    Device::numbered(device).open()?.load_builtin()?;
    cache(false)
}

pub fn cache(clear: bool) -> Result<()> {
    let Some(folder) = CacheSettings::of_user().open_folder() else {
        return print("folder:  none (there is no home folder; set GPUVM_CACHE_DIR)");
    };
    let path = folder.path.display();
    let entries = folder.entries().map_err(|why| mistake!("cannot read {path}: {why}"))?;
    let bytes = HumanBytes(entries.iter().map(|entry| entry.bytes).sum());
    if clear {
        let removed = entries.iter().try_for_each(|entry| entry.remove());
        removed.map_err(|why| mistake!("cannot clear {path}: {why}"))?;
        return print(format_args!(
            "removed {} ({bytes}) from {path}",
            counted(entries.len(), "kernel")
        ));
    }
    if let Err(why) = folder.check()
        && why.kind() != ErrorKind::NotFound
    {
        terminal::warn(format_args!("{path} is not used, since {why}"));
    }
    let (count, most) = (entries.len(), HumanBytes(folder.max_bytes));
    print(format_args!("folder:  {path}\nentries: {count}\nsize:    {bytes} of at most {most}"))
}
