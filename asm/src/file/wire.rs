//! Numbers, strings and lists as bytes, each written and read side by side.

use super::DecodeError;

pub(super) type Decoded<T = ()> = Result<T, DecodeError>;

#[derive(Default)]
pub(super) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    /// LEB128: seven bits a byte, lowest first, with the top bit set on all but the last.
    pub fn unsigned(&mut self, number: impl Into<u64>) {
        let mut number = number.into();
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    /// Zigzag: 0, -1, 1, -2 become 0, 1, 2, 3.
    pub fn signed(&mut self, number: i64) {
        self.unsigned(((number << 1) ^ (number >> 63)) as u64);
    }

    /// The low `size` bytes of `bits`, little-endian.
    pub fn fixed(&mut self, bits: u64, size: usize) {
        self.bytes(&bits.to_le_bytes()[..size]);
    }

    /// Bytes after their length.
    pub fn sized(&mut self, bytes: impl AsRef<[u8]>) {
        self.unsigned(bytes.as_ref().len() as u64);
        self.bytes(bytes.as_ref());
    }

    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.unsigned(items.len() as u64);
        items.iter().for_each(|item| write(self, item));
    }
}

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// Where in the file `rest` starts.
    offset: usize,
    /// Where the thing last read starts, which is what an error is about.
    last: usize,
}

impl<'a> Reader<'a> {
    pub fn new(rest: &'a [u8], offset: usize) -> Self {
        Self { rest, offset, last: offset }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn malformed(&self, why: impl Into<String>) -> DecodeError {
        DecodeError::Malformed { why: why.into(), offset: self.last }
    }

    pub fn unknown(&self, what: String) -> DecodeError {
        DecodeError::Unknown { what, offset: self.last }
    }

    pub fn bytes(&mut self, count: usize) -> Decoded<&'a [u8]> {
        self.last = self.offset;
        let bytes = self.rest.split_off(..count);
        let bytes = bytes.ok_or_else(|| self.malformed("a section ends too soon"))?;
        self.offset += count;
        Ok(bytes)
    }

    pub fn unsigned<T: TryFrom<u128>>(&mut self) -> Decoded<T> {
        const MOST_BYTES: usize = u64::BITS.div_ceil(7) as usize;
        let more = self.rest.iter().take(MOST_BYTES).take_while(|&&byte| byte >= 0x80).count();
        let bytes = self.bytes(more + 1)?;
        let number = bytes.iter().rfold(0, |high, byte| high << 7 | u128::from(byte & 0x7f));
        let number = T::try_from(number).ok().filter(|_| more < MOST_BYTES);
        number.ok_or_else(|| self.malformed("a number is too large"))
    }

    pub fn signed<T: TryFrom<i64>>(&mut self) -> Decoded<T> {
        let zigzag: u64 = self.unsigned()?;
        let number = (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
        T::try_from(number).map_err(|_| self.malformed("a number is too large"))
    }

    pub fn fixed(&mut self, size: usize) -> Decoded<u64> {
        Ok(self.bytes(size)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    pub fn flag(&mut self) -> Decoded<bool> {
        self.one_of(&[false, true], "flag")
    }

    /// The item of `all` whose position is the next number.
    pub fn one_of<T: Copy>(&mut self, all: &[T], noun: &str) -> Decoded<T> {
        let code: usize = self.unsigned()?;
        all.get(code).copied().ok_or_else(|| self.unknown(format!("{noun} ({code})")))
    }

    /// A reader of the bytes that follow their length.
    pub fn sized(&mut self) -> Decoded<Self> {
        let len = self.unsigned()?;
        Ok(Self::new(self.bytes(len)?, self.last))
    }

    pub fn string(&mut self) -> Decoded<String> {
        let text = str::from_utf8(self.sized()?.rest);
        text.map(String::from).map_err(|_| self.malformed("a string is not UTF-8"))
    }

    /// The list grows as its items are read, so a false count reserves nothing.
    pub fn list<T, List: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<List> {
        (0..self.unsigned::<u32>()?).map(|_| read(self)).collect()
    }

    pub fn finish(self) -> Decoded {
        let rest = Self::new(self.rest, self.offset);
        if rest.is_empty() { Ok(()) } else { Err(rest.malformed("a section has bytes left over")) }
    }
}
