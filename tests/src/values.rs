//! Arrays as lists of typed values, and how results are compared.

use gpuvm::{Array, DType, Outputs};
use gpuvm_kernel::{Element, Scalar, Type};

/// An array whose elements are held as a script reads them.
#[derive(Clone, Debug)]
pub struct Values {
    pub element: Element,
    pub shape: Vec<usize>,
    pub items: Vec<Scalar>,
}

macro_rules! conversions {
    ($($name:ident $stored:ident $read:ident,)*) => {
        impl Values {
            pub fn to_array(&self) -> Array {
                let items = self.items.iter();
                match self.element {
                    $(Element::$name => {
                        let stored = items.map(|item| item.get::<$read>() as $stored);
                        Array::new(&self.shape, &stored.collect::<Vec<_>>())
                    })*
                }
                .expect("the items fill the shape")
            }

            pub fn of(array: &Array) -> Self {
                let element = element_of(array.dtype());
                let items = match element {
                    $(Element::$name => {
                        let stored = array.as_slice::<$stored>().expect("the type is the array's");
                        stored.iter().map(|&item| Scalar::new(<$read>::from(item))).collect()
                    })*
                };
                Self { element, shape: array.shape().to_vec(), items }
            }
        }
    };
}

conversions! {
    Bool bool bool, I8 i8 i32, U8 u8 i32, I16 i16 i32, U16 u16 i32, I32 i32 i32, U32 u32 u32,
    I64 i64 i64, U64 u64 u64, F32 f32 f32, F64 f64 f64,
}

impl Values {
    /// Checks that these are the `expected` values, by the measure of `agree`.
    pub fn compare(
        &self,
        expected: &Self,
        agree: impl Fn(Scalar, Scalar) -> bool,
    ) -> Result<(), String> {
        if (self.element, &self.shape) != (expected.element, &expected.shape) {
            let (element, shape) = (expected.element, &expected.shape);
            return Err(format!(" is {}{:?}, not {element}{shape:?}", self.element, self.shape));
        }
        let mut wrong =
            (0..self.items.len()).filter(|&at| !agree(self.items[at], expected.items[at]));
        let Some(first) = wrong.next() else { return Ok(()) };
        let (got, want) = (self.items[first], expected.items[first]);
        if self.shape.is_empty() {
            return Err(format!(" is {got}, not {want}"));
        }
        let (index, count) = (unflatten(first, &self.shape), 1 + wrong.count());
        Err(format!("{index:?} is {got}, not {want} ({count} of {} differ)", self.items.len()))
    }
}

pub fn element_of(dtype: DType) -> Element {
    let name = dtype.to_string();
    Element::ALL
        .into_iter()
        .find(|element| element.name() == name)
        .expect("each type is an element")
}

/// The index of the element at a row-major position.
pub fn unflatten(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (index, size) in index.iter_mut().zip(shape).rev() {
        (position, *index) = (position / size, position % size);
    }
    index
}

/// Whether two values have the same bits, any NaN counting as one.
pub fn same(a: Scalar, b: Scalar) -> bool {
    let is_nan = |value: Scalar| value.as_float().is_some_and(f64::is_nan);
    a == b || (a.ty == b.ty && is_nan(a) && is_nan(b))
}

/// A value of any type as a number.
pub fn to_f64(value: Scalar) -> f64 {
    match value.ty {
        Type::Bool => value.bits as f64,
        _ => value.as_float().or(value.as_integer().map(|n| n as f64)).expect("it is a number"),
    }
}

/// The result called `name`.
pub fn result(outputs: &Outputs, name: &str) -> Result<Values, String> {
    outputs.get(name).map(Values::of).ok_or_else(|| format!("there is no result `{name}`"))
}

/// Checks that the result called `name` has the bits of `expected`.
pub fn expect(outputs: &Outputs, name: &str, expected: &Values) -> Result<(), String> {
    result(outputs, name)?
        .compare(expected, same)
        .map_err(|difference| format!("{name}{difference}"))
}

/// Checks that two runs gave the same bits.
pub fn expect_same(outputs: &Outputs, expected: &Outputs) -> Result<(), String> {
    expected.iter().try_for_each(|(name, array)| match outputs.get(name) == Some(array) {
        true => Ok(()),
        false => expect(outputs, name, &Values::of(array)),
    })
}
