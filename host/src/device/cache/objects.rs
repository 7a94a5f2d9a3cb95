//! Library functions, each compiled once into an object that any number of kernels link with.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Cache, CacheKey, hash};
use crate::Result;
use crate::device::driver::{Driver, Object};
use crate::sys::lock;
use crate::sys::{Lazy, background};

/// Once the images in memory pass this size, those that no link is using are dropped.
const MAX_CACHED_BYTES: usize = 64 << 20;

pub struct ObjectSource {
    /// The function's symbol: a hash of its register cap and its PTX, which names its callees.
    pub name: String,
    pub ptx: String,
    pub registers: u32,
}

type Image = Arc<Lazy<Vec<u8>>>;
pub(super) type Images = HashMap<CacheKey, Image>;

impl Cache {
    /// Whether linking with `source` will need no compile, unless its entry proves to be damaged.
    pub fn holds_object(&self, source: &ObjectSource) -> bool {
        let key = self.object_key(source);
        let is_kept = lock(&self.objects).get(&key).is_some_and(|image| image.ready().is_some());
        is_kept || self.folder.as_ref().is_some_and(|folder| folder.holds(key))
    }

    /// Compiles `ptx`, and joins it with `sources`, of which only the new ones are compiled.
    pub(super) fn link(
        &self,
        driver: &dyn Driver,
        ptx: &str,
        sources: &[Arc<ObjectSource>],
    ) -> Result<Vec<u8>> {
        let keys: Vec<CacheKey> = sources.iter().map(|source| self.object_key(source)).collect();
        let images = self.images(&keys);
        let missing: Vec<_> = (0..keys.len()).filter(|&at| images[at].ready().is_none()).collect();
        background::for_each(missing.len(), |number| {
            let at = missing[number];
            images[at]
                .get_or_retry(|| self.read_or_compile(driver, keys[at], &sources[at]))
                .map(drop)
        })?;
        let objects = images.iter().zip(sources).map(|(image, source)| Object {
            image: image.ready().expect("each has been made"),
            registers: source.registers,
        });
        background::check_wanted()?;
        driver.link(ptx, &objects.collect::<Vec<_>>())
    }

    fn images(&self, keys: &[CacheKey]) -> Vec<Image> {
        let mut kept = lock(&self.objects);
        let images: Vec<Image> =
            keys.iter().map(|&key| kept.entry(key).or_default().clone()).collect();
        if kept.values().filter_map(|image| image.ready()).map(Vec::len).sum::<usize>()
            > MAX_CACHED_BYTES
        {
            kept.retain(|_, image| Arc::strong_count(image) > 1);
        }
        images
    }

    fn read_or_compile(
        &self,
        driver: &dyn Driver,
        key: CacheKey,
        source: &ObjectSource,
    ) -> Result<Vec<u8>> {
        if let Some(image) = self.folder.as_ref().and_then(|folder| folder.read(key).ok()) {
            return Ok(image);
        }
        let image = driver.compile_object(&source.ptx, source.registers)?;
        self.objects_compiled.fetch_add(1, Relaxed);
        if let Some(folder) = &self.folder {
            let _ = folder.write(key, &image);
        }
        Ok(image)
    }

    fn object_key(&self, source: &ObjectSource) -> CacheKey {
        hash(blake3::Hasher::new_keyed(self.compiler.as_bytes()), &[&source.name])
    }
}
