//! The Rust API: the caller's memory, streams, and stopping.

mod capture;
#[cfg(unix)]
mod fork;
mod queued;
mod repeated;
mod stopping;
mod submit;
mod views;

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    capture::register(suite);
    queued::register(suite);
    repeated::register(suite);
    stopping::register(suite);
    submit::register(suite);
    #[cfg(unix)]
    fork::register(suite);
    views::register(suite);
}
