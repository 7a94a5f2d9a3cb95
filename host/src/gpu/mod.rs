//! The GPU tiers.

pub mod cuda;
#[allow(missing_docs)]
pub mod driver;
pub mod interp;
pub mod jit;
mod launch;
mod library;
mod memory;

use std::collections::BTreeMap;
use std::sync::Mutex;

use driver::{Card, Driver, Function};
pub use launch::count as launches;
pub use memory::Memory;

use crate::background::{self, Lazy};
use crate::{Result, lock};

/// Each GPU that has been asked for, by number. They stay open until the process ends.
static DEVICES: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());

/// A GPU that may not have been started, and may not be there.
#[derive(Clone, Copy)]
pub struct Device {
    number: usize,
    pub gpu: &'static Lazy<Gpu>,
}

/// A card, with the kernels that all scripts share.
pub struct Gpu {
    driver: Box<dyn Driver>,
    /// The narrow one and the wide one.
    interpreters: [Lazy<Box<dyn Function>>; 2],
    fold: Lazy<Box<dyn Function>>,
}

impl Device {
    pub fn numbered(number: usize) -> Self {
        *lock(&DEVICES)
            .entry(number)
            .or_insert_with(|| Self { number, gpu: Box::leak(Box::default()) })
    }

    /// Starts the GPU, or waits for the thread that is starting it.
    pub fn open(self) -> Result<&'static Gpu> {
        self.gpu.get(|| {
            let driver = cuda::open(self.number)?;
            background::finish_before_exit();
            Ok(Gpu::new(Box::new(driver)))
        })
    }
}

impl Gpu {
    fn new(driver: Box<dyn Driver>) -> Self {
        Self { driver, interpreters: Default::default(), fold: Lazy::default() }
    }

    fn card(&self) -> &Card {
        self.driver.card()
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Box<dyn Function>> {
        self.driver.load(&self.driver.compile(ptx)?, entry)
    }
}

/// Starts GPU number `device` and describes it, or says why it cannot be used.
pub fn card(device: usize) -> Result<Card> {
    Ok(Device::numbered(device).open()?.card().clone())
}

/// Puts `driver` behind the seam, and gives the number to use for it as `Options::device`.
pub fn install_driver(driver: Box<dyn Driver>) -> usize {
    let gpu: &Lazy<Gpu> = Box::leak(Box::default());
    let _ = gpu.get(|| Ok(Gpu::new(driver)));
    let mut devices = lock(&DEVICES);
    let number = (0..=usize::MAX).rev().find(|number| !devices.contains_key(number)).unwrap_or(0);
    devices.insert(number, Device { number, gpu });
    number
}

/// Each PTX module of the interpreter, as a card of `architecture` is given it.
pub fn interpreter_ptx(architecture: u32) -> Vec<String> {
    let interpreters = [false, true].map(|is_wide| interp::ptx(architecture, is_wide));
    interpreters.into_iter().chain([launch::fold_ptx(architecture)]).collect()
}
