//! Parses what ties the programs of one text together. Each but the last is a library, which the
//! later ones know by its number, from 0.

use std::sync::Arc;

use super::Parsed;
use super::items::Assembler;
use super::lexer::Cursor;
use super::literal::unsigned;
use crate::program::library::{Import, Library};
use crate::program::limits::MAX_LIBRARIES;
use crate::program::{FunctionId, ImportId};
use crate::{Diagnostic, verify_library};

impl<'a> Assembler<'a> {
    /// `.end`, after which a new program of the file `name` starts.
    pub fn end_library(&mut self, cursor: &mut Cursor, name: &str) -> Parsed {
        let end = cursor.span();
        cursor.take();
        if !self.program.is_library {
            return Err(Diagnostic::error(end, "there is no `.library` for this to end"));
        }
        if self.libraries.len() == MAX_LIBRARIES {
            let message = format!("a file may hold at most {MAX_LIBRARIES} libraries");
            return Err(Diagnostic::error(end, message));
        }
        let Self { program, spans, mut libraries, .. } = std::mem::take(self);
        libraries.push(verify_library(program).map_err(|error| spans.locate(error))?);
        (self.libraries, self.program.source_name) = (libraries, name.into());
        Ok(())
    }

    pub fn library(&self, cursor: &mut Cursor) -> Parsed<Arc<Library>> {
        let (span, number) = (cursor.span(), unsigned::<usize>(cursor)?);
        let missing = || Diagnostic::error(span, format!("there is no library {number} above"));
        self.libraries.get(number).cloned().ok_or_else(missing)
    }

    /// `import f from 0`, or `import f from 0 as g`.
    pub fn import(&mut self, cursor: &mut Cursor<'a>) -> Parsed {
        cursor.take();
        let name = cursor.name("the function's name")?;
        cursor.expect("from")?;
        let library = self.library(cursor)?;
        let Some(function) = library.find(&name.text) else {
            let message = format!("{} has no function `{}`", library.source_name, name.text);
            return Err(Diagnostic::error(name.span, message));
        };
        let name = if cursor.eat("as") { cursor.name("a name for it")? } else { name };
        self.functions.define(&name, ImportId(self.program.imports.len() as u32).into());
        self.program.imports.push(Import { library, function });
        Ok(())
    }

    /// The `export` of `export fn`.
    pub fn export(&mut self, cursor: &mut Cursor) -> Parsed {
        if !self.program.is_library {
            return Err(Diagnostic::error(cursor.span(), "only a `.library` has exports"));
        }
        cursor.take();
        self.program.exports.push(FunctionId(self.program.functions.len() as u32));
        if cursor.text() == "fn" { Ok(()) } else { Err(cursor.expected("`fn`")) }
    }
}
