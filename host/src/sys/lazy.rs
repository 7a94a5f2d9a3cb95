//! A value that is slow to make and may fail, such as an open GPU or a compiled kernel.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use super::lock;
use crate::{Error, Result};

/// A value, or the reason that it could not be made.
pub struct Lazy<T> {
    value: OnceLock<T>,
    failure: Mutex<Option<Error>>,
    /// Held while the value is being made.
    making: Mutex<()>,
    is_claimed: AtomicBool,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        let (value, failure, making, is_claimed) = Default::default();
        Self { value, failure, making, is_claimed }
    }
}

impl<T> Lazy<T> {
    pub fn failed(error: Error) -> Self {
        Self { failure: Mutex::new(Some(error)), ..Self::default() }
    }

    /// Makes the value, or waits for the thread that is making it. A failure is final.
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.get_or_retry(|| self.error().map_or_else(make, Err))
    }

    /// As [`get`](Self::get), but tries again after a failure, whose cause may have passed.
    pub fn get_or_retry(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.ready() {
            return Ok(value);
        }
        self.is_claimed.store(true, Relaxed);
        let _making = lock(&self.making);
        if let Some(value) = self.ready() {
            return Ok(value);
        }
        let made = make();
        *lock(&self.failure) = made.as_ref().err().cloned();
        made.map(|value| self.value.get_or_init(|| value))
    }

    pub fn ready(&self) -> Option<&T> {
        self.value.get()
    }

    /// Why the last attempt failed, if it did.
    pub fn error(&self) -> Option<Error> {
        lock(&self.failure).clone()
    }

    /// Whether the caller is the first to set about making the value.
    pub fn claim(&self) -> bool {
        !self.is_claimed.swap(true, Relaxed)
    }

    pub fn is_claimed(&self) -> bool {
        self.is_claimed.load(Relaxed)
    }

    /// Gives up a claim, for another to take.
    pub fn release(&self) {
        self.is_claimed.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_retry_gets_past_a_failure() {
        let (lazy, failure) = (Lazy::default(), Error::Device("no room".into()));
        assert_eq!(lazy.get(|| Err(failure.clone())), Err(failure.clone()));
        assert_eq!(lazy.get(|| Ok(1)), Err(failure));
        assert_eq!(lazy.get_or_retry(|| Ok(2)), Ok(&2));
        assert_eq!((lazy.get(|| Ok(3)), lazy.error()), (Ok(&2), None));
    }
}
