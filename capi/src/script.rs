//! Scripts, what they declare, and their bodies.

use std::ffi::{CString, c_char, c_void};

use gpuvm::{Bodies, BodyOptions, Declaration, Error, Loader, Result, Role, Script};

use crate::args::{code_of, gpuvm_dtype};
use crate::error::{gpuvm_status, guard};
use crate::pointers::{c_string, free, give, place, shared, slice, text};

/// A compiled script. Keep it between runs: it holds the kernels, and what has been learnt of them.
pub struct gpuvm_script {
    pub script: Script,
    pub declarations: Vec<Declaration>,
    /// The same for C, and the names and shapes that those point to.
    described: Vec<gpuvm_declaration>,
    _parts: Vec<(CString, Vec<i64>)>,
    warnings: CString,
}

/// Compiled bodies for one `extern fn` of one script.
pub struct gpuvm_bodies {
    pub bodies: Bodies,
    warnings: CString,
}

/// The keyword of a declaration.
#[repr(C)]
pub enum gpuvm_role {
    GPUVM_ROLE_IN = 0,
    GPUVM_ROLE_OUT = 1,
    GPUVM_ROLE_INOUT = 2,
    GPUVM_ROLE_PARAM = 3,
    /// An `extern fn`. A table of them has one axis, and the type means nothing.
    GPUVM_ROLE_EXTERN = 4,
}

/// An input, param, `extern fn` or result. A struct has one for each field, named "name.field".
#[repr(C)]
pub struct gpuvm_declaration {
    pub name: *const c_char,
    pub role: gpuvm_role,
    pub dtype: gpuvm_dtype,
    pub ndim: usize,
    /// The size along each axis, or -1 where that is not fixed. A vector's components are a last axis.
    pub shape: *const i64,
    /// Whether it is a param that may be left out.
    pub has_default: bool,
    /// Whether it is a list. Its first size is then its capacity; see `gpuvm_results_length`.
    pub is_list: bool,
}

impl gpuvm_script {
    fn new(script: Script) -> Self {
        let declarations = script.declarations();
        let size = |size: &Option<usize>| size.map_or(-1, |size| size as i64);
        let part = |it: &Declaration| (c_string(&it.name), it.shape.iter().map(size).collect());
        let parts: Vec<(_, Vec<_>)> = declarations.iter().map(part).collect();
        let described =
            declarations.iter().zip(&parts).map(|(it, (name, shape))| gpuvm_declaration {
                name: name.as_ptr(),
                role: match it.role {
                    Role::In => gpuvm_role::GPUVM_ROLE_IN,
                    Role::Out => gpuvm_role::GPUVM_ROLE_OUT,
                    Role::InOut => gpuvm_role::GPUVM_ROLE_INOUT,
                    Role::Extern => gpuvm_role::GPUVM_ROLE_EXTERN,
                    _ => gpuvm_role::GPUVM_ROLE_PARAM,
                },
                dtype: code_of(it.dtype),
                ndim: shape.len(),
                shape: shape.as_ptr(),
                has_default: it.has_default,
                is_list: it.is_list,
            });
        let (described, warnings) =
            (described.collect(), c_string(&script.warnings().join("\n\n")));
        Self { script, declarations, described, _parts: parts, warnings }
    }
}

unsafe fn make(
    script: *mut *mut gpuvm_script,
    make: impl FnOnce() -> Result<Script>,
) -> gpuvm_status {
    guard(|| give("script", script, || make().map(gpuvm_script::new)))
}

/// Compiles a script. `name` stands for it in messages. `use` finds libraries from `folder`, and may
/// read any file that the process can; if `folder` is null, it finds only the standard library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_script_compile(
    name: *const c_char,
    source: *const c_char,
    folder: *const c_char,
    script: *mut *mut gpuvm_script,
) -> gpuvm_status {
    make(script, || {
        let (name, source) = (text("name", name)?, text("source", source)?);
        match folder.is_null() {
            true => Script::compile(name, source),
            false => Loader::new().compile(name, source, text("folder", folder)?),
        }
    })
}

/// Loads a .gs, .gasm or .gvm file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_script_load(
    path: *const c_char,
    script: *mut *mut gpuvm_script,
) -> gpuvm_status {
    make(script, || Script::load(text("path", path)?))
}

/// Opens the `size` bytes of a .gvm file. `name` stands for it in messages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_script_from_bytes(
    name: *const c_char,
    bytes: *const c_void,
    size: usize,
    script: *mut *mut gpuvm_script,
) -> gpuvm_status {
    make(script, || Script::from_bytes(text("name", name)?, slice("bytes", bytes.cast(), size)?))
}

/// Points at the script's `count` declarations, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_script_declarations(
    script: *const gpuvm_script,
    declarations: *mut *const gpuvm_declaration,
    count: *mut usize,
) -> gpuvm_status {
    guard(|| {
        let all = &shared("script", script)?.described;
        place("declarations", declarations)?.write(all.as_ptr());
        place("count", count)?.write(all.len());
        Ok(())
    })
}

/// Points at the compiler's warnings, ready to show, or else at "".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_script_warnings(
    script: *const gpuvm_script,
    warnings: *mut *const c_char,
) -> gpuvm_status {
    guard(|| {
        place("warnings", warnings)?.write(shared("script", script)?.warnings.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_script_free(script: *mut gpuvm_script) {
    free(script);
}

/// Compiles `count` bodies for the `extern fn` called `name`: one for a single function, and any
/// number for a table. Each is a formula or a { block }. `dialect` is null, "gplearn" or "operon".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_bodies_compile(
    script: *const gpuvm_script,
    name: *const c_char,
    texts: *const *const c_char,
    count: usize,
    dialect: *const c_char,
    bodies: *mut *mut gpuvm_bodies,
) -> gpuvm_status {
    let compile = || {
        let (script, mut options) = (&shared("script", script)?.script, BodyOptions::default());
        if !dialect.is_null() {
            let parsed = text("dialect", dialect)?.parse();
            options.dialect = parsed.map_err(Error::Input)?;
        }
        // The index is spelt out only for a message.
        let read = |(at, &it)| text("", it).or_else(|_| text(&format!("texts[{at}]"), it));
        let texts = slice("texts", texts, count)?.iter().enumerate().map(read);
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let bodies = script.bodies_with(text("name", name)?, &texts, &options)?;
        Ok(gpuvm_bodies { warnings: c_string(&bodies.warnings().join("\n\n")), bodies })
    };
    guard(|| give("bodies", bodies, compile))
}

/// As `gpuvm_script_warnings`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_bodies_warnings(
    bodies: *const gpuvm_bodies,
    warnings: *mut *const c_char,
) -> gpuvm_status {
    guard(|| {
        place("warnings", warnings)?.write(shared("bodies", bodies)?.warnings.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuvm_bodies_free(bodies: *mut gpuvm_bodies) {
    free(bodies);
}
