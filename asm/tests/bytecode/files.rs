//! The `.gvm` format as a contract.

use gpuvm_asm::file::{DecodeError, decode, encode};
use gpuvm_asm::verify;

use crate::{SAMPLE, assembled, check_round_trips, sealed, unsealed};

const VERSION_1: &[u8] = include_bytes!("version-1.gvm");

const HEADER: &[u8] = b"\x89GVM\r\n\x1a\n\x02\0\0\0";

#[test]
fn a_version_1_file_opens_whole() {
    let program = verify(decode(VERSION_1).unwrap()).unwrap();
    assert_eq!(program, assembled(SAMPLE));
    check_round_trips(&program);
}

#[test]
fn a_version_1_file_with_externs_opens_whole() {
    let program = verify(decode(include_bytes!("version-1-externs.gvm")).unwrap()).unwrap();
    assert_eq!(program, assembled(include_str!("version-1-externs.gasm")));
    check_round_trips(&program);
}

#[test]
fn a_version_1_file_with_libraries_opens_whole() {
    let file = include_bytes!("version-1-libraries.gvm");
    let program = verify(decode(file).unwrap()).unwrap();
    // Libraries are compared by identity, so compare the bytes that follow the version.
    let sections = |file: &[u8]| unsealed(file).split_off(HEADER.len());
    assert_eq!(
        sections(&encode(&assembled(include_str!("version-1-libraries.gasm")))),
        sections(file)
    );
    assert_eq!(sections(&encode(&program)), sections(file));
    check_round_trips(&program);
}

#[test]
fn a_version_2_file_opens_whole() {
    let program = verify(decode(include_bytes!("version-2.gvm")).unwrap()).unwrap();
    assert_eq!(program, assembled(include_str!("version-2.gasm")));
    check_round_trips(&program);
}

/// The bytes are worked out from the manual, and the checksum is zlib's.
#[test]
fn the_layout_is_as_the_manual_says() {
    let source = "out y: i32[2]\nfn main()\nx = neg -2 @5\nstore y[1], x @4";
    let expected = [
        HEADER,
        b"ARRS\x09\x01\x01y\x01\x01\x01\x01\x02\x00",
        b"TEXT\x01\x00",
        b"FUNS\x15\x01\x04main\x00\x00\x02",
        b"\x11\x01\x03\x01",
        b"\x93\x03\x0c\x00\x01\x02\x14\x00",
        b"LINE\x0c\x09test.gasm\x0a\x01",
        b"\x9f\x15\x37\xfb",
    ];
    assert_eq!(encode(&assembled(source)), expected.concat());
}

#[test]
fn another_version_is_named() {
    let mut file = VERSION_1.to_vec();
    file[8] = 3;
    assert_eq!(
        decode(&file).unwrap_err().to_string(),
        "this file has format version 3, but this gpuvm reads versions 1 to 2"
    );
}

#[test]
fn other_files_are_not_mistaken_for_bytecode() {
    for file in [b"", SAMPLE.as_bytes(), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"] {
        assert_eq!(decode(file), Err(DecodeError::NotBytecode));
    }
}

#[test]
fn any_cut_or_flipped_bit_is_noticed() {
    for at in HEADER.len()..VERSION_1.len() {
        let mut flipped = VERSION_1.to_vec();
        flipped[at] ^= 1 << (at % 8);
        assert_eq!(decode(&flipped), Err(DecodeError::Checksum));
        assert_eq!(decode(&VERSION_1[..at]), Err(DecodeError::Checksum));
    }
}

#[test]
fn an_unknown_section_is_skipped_only_if_it_allows_that() {
    let with = |section: &[u8]| {
        decode(&sealed(&[HEADER, section, &unsealed(VERSION_1)[HEADER.len()..]].concat()))
    };
    assert_eq!(with(b"note\x02hi"), decode(VERSION_1));
    assert_eq!(
        with(b"LINK\x02hi").unwrap_err().to_string(),
        "this file needs a newer gpuvm: it has an unknown section (`LINK`) at byte 12"
    );
}

#[test]
fn malformed_contents_are_named_with_their_place() {
    let refusal = |sections: &[&[u8]]| {
        decode(&sealed(&[HEADER, &sections.concat()].concat())).unwrap_err().to_string()
    };
    let (arrays, texts, lines) = (b"ARRS\x01\0", b"TEXT\x01\0", b"LINE\x02\0\x01");
    let cases: &[(&[u8], &str)] = &[
        (b"", "no `FUNS` section"),
        (b"FUNS\x01\0FUNS\x01\0", "at byte 18: a second `FUNS` section"),
        (b"FUNS\x7f", "at byte 17: a section ends too soon"),
        (b"FUNS\x02\0\0", "at byte 18: a section has bytes left over"),
        (b"FUNS\x05\xff\xff\xff\xff\x0f", "at byte 22: a section ends too soon"),
        (b"FUNS\x05\xff\xff\xff\xff\x1f", "at byte 17: a number is too large"),
        (b"FUNS\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\0", "at byte 16: a number is too large"),
        (b"FUNS\x03\x01\x01\xff", "at byte 19: a string is not UTF-8"),
        (b"FUNS\x04\x01\0\x01\x07", "an unknown type (7) at byte 20"),
        (b"FUNS\x06\x01\0\0\0\x01\xdf", "an unknown instruction (0xdf) at byte 22"),
        (b"FUNS\x06\x01\0\0\0\x01\xe1", "an unknown instruction (0xe1) at byte 22"),
        (b"FUNS\x07\x01\0\0\0\x01\0\x12", "an unknown kind of operand (18) at byte 23"),
        (b"FUNS\x07\x01\0\0\0\x01\0\x14", "at byte 23: a register is used before it is declared"),
        (b"FUNS\x08\x01\0\0\0\x01\x8c\0\0", "at byte 43: a line number is out of range"),
    ];
    for (functions, message) in cases {
        let error = refusal(&[functions, arrays, texts, lines]);
        assert!(error.ends_with(message), "{error}, not {message}");
    }
}
