//! What a cell's text says about whether its row sums up other rows.

use std::hash::BuildHasher;
use std::iter::zip;

use rustc_hash::FxBuildHasher;

/// Anything longer is prose.
const LONGEST_LABEL: usize = 60;

/// What a cell holds, as far as it helps to tell a summary row from its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Blank,
    Number,
    /// A single character.
    Letter,
    /// Text with a digit in it, such as a date or `Q1`.
    Code,
    Words,
    /// Text that names a summary of another kind than a sum or a mean: `Max`, `count`.
    OtherSummary,
    /// Text that names a sum or a mean but has other meanings too: `All Saints`, `Mean Girls`.
    Mention,
    /// Text that starts or ends with a name for a sum: `North total`, but also `Total Energies`.
    NamedTotal,
    /// Nothing but a name for a sum.
    Total,
    /// Nothing but a name for a mean.
    Mean,
    /// Nothing but a name for a summary that may be a sum or an average.
    Statistic,
}

impl Class {
    /// NaN stands for a cell with no number.
    #[inline]
    pub fn of_number(value: f64) -> Self {
        if value.is_nan() { Self::Blank } else { Self::Number }
    }

    pub fn of_text(text: &str) -> Self {
        let text = text.trim();
        if text.is_empty() {
            return Self::Blank;
        }
        if text.len() > LONGEST_LABEL {
            return Self::Words;
        }
        let ordinary = match text.bytes().any(|byte| byte.is_ascii_digit()) {
            true => Self::Code,
            false if text.chars().nth(1).is_none() => Self::Letter,
            false => Self::Words,
        };
        // A table may have millions of labels, and nearly all end here.
        let may_matter = |word: &[u8]| {
            let lower = &mut [0; LONGEST_LABEL][..word.len()];
            zip(&mut *lower, word).for_each(|(to, byte)| *to = byte.to_ascii_lowercase());
            str::from_utf8(lower).ok().and_then(summary_word).is_some()
        };
        let ascii_words = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
        let mut ascii_words =
            ascii_words.filter(|word| word.len() > 2 && !word[0].is_ascii_digit());
        if text.is_ascii() && !ascii_words.any(may_matter) {
            return ordinary;
        }
        let lower = text.to_lowercase();
        let words = || lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let is_total = |word: Option<&str>| word.and_then(summary_word) == Some(Self::Total);
        match words().filter_map(summary_word).max() {
            Some(class)
                if words().all(|word| is_qualifier(word) || summary_word(word).is_some()) =>
            {
                class
            }
            Some(_) if [words().next(), words().next_back()].into_iter().any(is_total) => {
                Self::NamedTotal
            }
            Some(class) => class.min(Self::Mention),
            None => ordinary,
        }
    }

    pub fn is_text(self) -> bool {
        self > Self::Number
    }

    /// Whether the text is a name for a sum or a mean, and nothing else.
    pub fn is_bare(self) -> bool {
        self >= Self::Total
    }

    pub fn names_a_summary(self) -> bool {
        self >= Self::OtherSummary
    }
}

/// The classes of recent texts, since labels mostly repeat. It holds the latest with each hash.
pub struct LabelCache([(Vec<u8>, Class); 256]);

impl LabelCache {
    pub fn new() -> Self {
        Self([const { (Vec::new(), Class::Blank) }; 256])
    }

    #[inline]
    pub fn get(&self, text: &[u8]) -> Option<Class> {
        let (known, class) = &self.0[Self::slot(text)];
        (class.is_text() && known == text).then_some(*class)
    }

    /// Gives `class` back.
    pub fn put(&mut self, text: &[u8], class: Class) -> Class {
        if text.len() <= LONGEST_LABEL {
            let entry = &mut self.0[Self::slot(text)];
            text.clone_into(&mut entry.0);
            entry.1 = class;
        }
        class
    }

    #[inline]
    fn slot(text: &[u8]) -> usize {
        FxBuildHasher.hash_one(text) as usize % 256
    }
}

fn is_qualifier(word: &str) -> bool {
    matches!(word, "grand" | "sub" | "sous" | "general" | "général" | "geral" | "generale")
}

/// The words that spreadsheets, pandas and statistics offices use. A row with any other label is
/// judged by its arithmetic alone. Those in ASCII have at least three letters.
#[rustfmt::skip]
fn summary_word(word: &str) -> Option<Class> {
    Some(match word {
        "total" | "totals" | "subtotal" | "subtotals" | "grandtotal" | "sum" | "sums" | "σ"
        | "summe" | "gesamt" | "gesamtsumme" | "gesamtergebnis" | "zwischensumme" | "insgesamt"
        | "zusammen" | "totaal" | "subtotaal" | "eindtotaal" | "totale" | "totales" | "totaux"
        | "totalt" | "somme" | "somma" | "suma" | "summa" | "razem" | "ogółem" | "celkem"
        | "összesen" | "yhteensä" | "toplam" | "jumlah" | "σύνολο" | "итого" | "итог" | "всего"
        | "сумма" | "разом" | "合计" | "合計" | "总计" | "總計" | "総計" | "小计" | "小計"
        | "总和" | "汇总" | "합계" | "총계" | "소계" | "المجموع" => Class::Total,
        "average" | "averages" | "avg" | "mean" | "mittelwert" | "durchschnitt" | "moyenne"
        | "promedio" | "média" | "gemiddelde" | "среднее" | "平均" | "平均值" | "평균" => Class::Mean,
        "all" | "overall" | "median" | "ensemble" => Class::Statistic,
        "ergebnis" | "tot" | "alle" | "both" | "combined" => Class::Mention,
        "min" | "max" | "minimum" | "maximum" | "count" | "std" | "stdev" => Class::OtherSummary,
        _ => return None,
    })
}
