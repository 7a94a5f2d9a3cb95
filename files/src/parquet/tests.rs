use super::*;
use crate::testing::{extremes, message, source, written};
use crate::{Array, Format, join_chunks};

/// Written by pyarrow: three rows in two row groups, with a codec to each of the first columns.
const SAMPLE: &[u8] = include_bytes!("pyarrow.parquet");

fn column(bytes: &[u8], name: &str, dtype: DType) -> Result<Array> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let read = || {
        let table = Parquet::open(file.path(), TableOptions::default())?;
        let index = table.names().iter().position(|other| other == name);
        let wanted = [(index.ok_or_else(|| mistake!("no `{name}`"))?, dtype)];
        Ok(join_chunks(&table, &wanted)?.remove(0))
    };
    let path = file.path().display().to_string();
    read().map_err(|error: Error| mistake!("{}", error.to_string().replace(&path, "t.parquet")))
}

#[test]
fn codecs_and_types_of_another_writer() {
    for name in ["snappy", "gzip", "zstd", "lz4", "brotli", "half", "decimal", "p.x"] {
        assert_eq!(
            column(SAMPLE, name, DType::F32),
            Array::new(&[3], &[1.5f32, -2.0, 0.25]),
            "{name}"
        );
    }
}

#[test]
fn a_null_is_nan_or_an_error() {
    assert_eq!(column(SAMPLE, "gaps", DType::F64), Array::new(&[3], &[7.0, f64::NAN, f64::NAN]));
    let refusal = |name| message(column(SAMPLE, name, DType::I32));
    assert_eq!(refusal("gaps"), "t.parquet: row 2, column `gaps`: i32 cannot hold a null");
    assert_eq!(refusal("zstd"), "t.parquet: row 1, column `zstd`: i32 cannot hold 1.5");
    for (name, contents) in
        [("who", "text or bytes"), ("when", "dates or times"), ("list", "lists")]
    {
        assert_eq!(
            refusal(name),
            format!("t.parquet: column `{name}` cannot be read: it holds {contents}")
        );
    }
}

#[test]
fn every_type_survives_a_trip() {
    for array in extremes().into_iter().chain([Array::zeros(DType::F32, &[0]).unwrap()]) {
        let bytes = written(Format::Parquet, &[("y", &array)]).unwrap();
        assert_eq!(column(&bytes, "y", array.dtype()), Ok(array));
    }
}

#[test]
fn damage_is_an_error_and_not_a_panic() {
    let bytes =
        written(Format::Parquet, &[("y", &Array::new(&[2], &[1.5, 2.5]).unwrap())]).unwrap();
    assert!(message(column(&bytes[..bytes.len() - 1], "y", DType::F64)).contains("cut short"));
    let refused = (0..bytes.len()).filter(|&position| {
        let mut damaged = bytes.clone();
        damaged[position] ^= 0x45;
        column(&damaged, "y", DType::F64).is_err()
    });
    assert!(refused.count() > 20);
}

#[test]
fn a_dictionary_shows_whether_all_labels_are_of_one_class() {
    use parquet::data_type::{ByteArray, ByteArrayType};
    use parquet::file::writer::SerializedFileWriter;
    use parquet::schema::parser::parse_message_type;

    let sole_class = |labels: &[&str], is_present: &[i16]| {
        let schema = parse_message_type("message m { optional binary name (UTF8); }").unwrap();
        let mut file =
            SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
        let mut group = file.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let labels: Vec<ByteArray> = labels.iter().map(|&label| label.into()).collect();
        column.typed::<ByteArrayType>().write_batch(&labels, Some(is_present), None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        Part::open(source("t.parquet", &file.into_inner().unwrap())).unwrap().sole_class(0, 0)
    };
    assert_eq!(sole_class(&["ash", "elm", "ash"], &[1, 1, 1]), Some(Class::Words));
    assert_eq!(sole_class(&["ash", "elm", "Total"], &[1, 1, 1]), None);
    assert_eq!(sole_class(&["ash", "elm", ""], &[1, 1, 1]), None);
    assert_eq!(sole_class(&["ash", "elm"], &[1, 1, 0]), None);
}
