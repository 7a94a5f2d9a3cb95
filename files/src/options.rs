//! The flags that settle what a table's own text leaves open.

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};

// Each applies to every table of the command.
#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Tables")]
pub struct TableOptions {
    /// Whether the first row of a CSV file names its columns
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    pub header: Option<bool>,
    /// Skip this many lines at the start of a CSV file
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub skip_rows: usize,
    /// Skip this many lines at the end of a CSV file, not counting empty ones
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub skip_footer: usize,
    /// What parts the cells of a CSV file: one character, `tab` or `space`
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// The decimal mark of a CSV file
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Mark>,
    /// What becomes of totals, subtotals and averages among a table's rows [default: an error]
    #[arg(long, value_name = "ACTION")]
    pub summary_rows: Option<SummaryRows>,
}

/// What stands before a number's fraction. The other one may group its thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SummaryRows {
    Keep,
    Drop,
}

/// The type that `eval` gives a CSV column of whole numbers.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Integers {
    I64,
    U64,
    F64,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        b"comma" => Ok(b','),
        b"semicolon" => Ok(b';'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one punctuation character, `tab` or `space`"),
    }
}
