//! An instruction's name and modifiers, such as `add.rn.f32`.

/// A PTX type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    pub bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The `b` types, and `pred`, which is one bit.
    Untyped,
    Unsigned,
    Signed,
    Float,
}

impl Type {
    pub const F32: Self = Self { class: Class::Float, bits: 32 };
    pub const F64: Self = Self { class: Class::Float, bits: 64 };
    pub const U64: Self = Self { class: Class::Unsigned, bits: 64 };

    pub fn parse(name: &str) -> Option<Self> {
        let class = match name.split_at_checked(1)? {
            ("p", "red") => return Some(Self { class: Class::Untyped, bits: 1 }),
            ("b", "8" | "16" | "32" | "64") => Class::Untyped,
            ("u", "8" | "16" | "32" | "64") => Class::Unsigned,
            ("s", "8" | "16" | "32" | "64") => Class::Signed,
            ("f", "32" | "64") => Class::Float,
            _ => return None,
        };
        Some(Self { class, bits: name[1..].parse().ok()? })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    /// The low bits of `word`, with zeros above.
    pub fn truncate(self, word: u64) -> u64 {
        word & u64::MAX >> (64 - self.bits)
    }

    /// The integer that the low bits of `word` stand for.
    pub fn value(self, word: u64) -> i128 {
        let spare = 64 - self.bits;
        match self.class {
            Class::Signed => ((word << spare) as i64 >> spare).into(),
            _ => self.truncate(word).into(),
        }
    }

    /// The nearest integer to `value` that this type holds.
    pub fn saturate(self, value: i128) -> u64 {
        let least = if self.class == Class::Signed { -1 << (self.bits - 1) } else { 0 };
        value.clamp(least, least + (1 << self.bits) - 1) as u64
    }
}

/// Decoding takes the modifiers that it understands. Any that are left make it fail.
pub struct Opcode<'a> {
    pub name: &'a str,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        Self { name: parts.next().unwrap_or(text), modifiers: parts.collect() }
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    pub fn take_any(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.take_with(|modifier| choices.contains(&modifier).then_some(modifier))
    }

    pub fn take_type(&mut self) -> Option<Type> {
        self.take_with(Type::parse)
    }

    /// Takes the first modifier that `parse` accepts.
    pub fn take_with<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (index, parsed) = modifiers.find_map(|(index, text)| Some((index, parse(text)?)))?;
        self.modifiers.remove(index);
        Some(parsed)
    }

    pub fn is_spent(&self) -> bool {
        self.modifiers.is_empty()
    }
}
