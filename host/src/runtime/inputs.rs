//! What goes into a run.

use super::Bodies;
use crate::array::View;

/// The arrays, params and bodies of a run, by name.
#[derive(Clone, Debug, Default)]
pub struct Inputs<'a> {
    pub(crate) views: Vec<(&'a str, View<'a>)>,
    pub(crate) bodies: Vec<(&'a str, &'a Bodies)>,
    pub(crate) left_on_device: Vec<&'a str>,
    /// The `inout` arrays that are not given, but sized as results are and zero.
    pub(crate) zeroed: Vec<&'a str>,
}

impl<'a> Inputs<'a> {
    /// No inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// These inputs and one more, which is not copied unless it has to cross to or from a GPU.
    ///
    /// | Declared | A read-only [`View`] | A writable one |
    /// |---|---|---|
    /// | `in`, `param` | Is read. | Is read. |
    /// | `inout` | Is copied, and the result is among the [`Outputs`](crate::Outputs). | Is updated in place. |
    /// | `out` | Is refused. | Takes the result. |
    ///
    /// A result that goes to a view is not among the outputs. The view must overlap no other, and
    /// after a trap, time-out or cancellation its values are unspecified. After an
    /// [`Error::Input`](crate::Error::Input) they are as they were.
    #[must_use]
    pub fn with(mut self, name: &'a str, array: impl Into<View<'a>>) -> Self {
        self.views.push((name, array.into()));
        self
    }

    /// These inputs, and the bodies of the `extern fn` called `name`.
    #[must_use]
    pub fn with_bodies(mut self, name: &'a str, bodies: &'a Bodies) -> Self {
        self.bodies.push((name, bodies));
        self
    }

    /// Asks for the result called `name` as a new array on the run's GPU, whichever tier makes it.
    /// [`Outputs::get_on_device`](crate::Outputs::get_on_device) gives it.
    #[must_use]
    pub fn leave_on_device(mut self, name: &'a str) -> Self {
        self.left_on_device.push(name);
        self
    }
}

impl<'a, V: Into<View<'a>>> FromIterator<(&'a str, V)> for Inputs<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, V)>>(inputs: I) -> Self {
        let views = inputs.into_iter().map(|(name, array)| (name, array.into()));
        Self { views: views.collect(), ..Self::default() }
    }
}
