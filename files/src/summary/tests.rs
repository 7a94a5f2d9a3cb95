use super::*;

struct Columns(Vec<(Vec<f64>, Vec<Class>)>);

impl Cells for Columns {
    fn rows(&self) -> usize {
        self.0[0].0.len()
    }

    fn width(&self) -> usize {
        self.0.len()
    }

    fn place(&self, row: usize) -> u64 {
        row as u64 + 1
    }

    fn column(&self, at: usize) -> ColumnCells<'_> {
        ColumnCells { values: &self.0[at].0, classes: &self.0[at].1 }
    }
}

/// The summary rows, counted from 1, of a table whose rows are parted by `/`. They must be the same
/// whether or not rows are taken in bulk.
fn found(table: &str) -> Vec<u64> {
    let rows: Vec<Vec<&str>> = table.split('/').map(|row| row.split(',').collect()).collect();
    let cell = |text: &str| match text.trim().parse() {
        Ok(value) => (value, Class::Number),
        Err(_) => (f64::NAN, Class::of_text(text)),
    };
    let column = |at: usize| rows.iter().map(|row| cell(row[at])).unzip();
    let cells = Columns((0..rows[0].len()).map(column).collect());
    let [in_bulk, singly] = [Runs::of(&cells), Runs(vec![(0..rows.len(), None)])].map(|runs| {
        let mut detector = Detector::new(cells.width());
        detector.extend(&cells, &runs);
        let Summaries { places, doubtful } = detector.finish();
        (places, doubtful)
    });
    assert_eq!(in_bulk, singly);
    in_bulk.0
}

fn table(rows: impl Iterator<Item = impl ToString>) -> String {
    rows.map(|row| row.to_string()).collect::<Vec<_>>().join("/")
}

#[test]
fn summaries_are_found_wherever_they_stand() {
    for (table, expected) in [
        ("a,1 / b,2 / Total,3", &[3][..]),
        ("TOTAL:,3 / a,1 / b,2", &[1]),
        ("a,1 / 合计,3 / b,2", &[2]),
        ("1,a / 2,b / 3,Grand total", &[3]),
        ("a,1 / b,2 / ,3", &[3]),
        (",3 / a,1 / b,2", &[1]),
        ("1,10 / 2,25 / ,35", &[3]),
        ("north,10 / south,20 / ,30 / east,40", &[3]),
        ("north,120 / south,85 / both,205", &[3]),
        ("a,0 / b,0 / Total,0", &[3]),
        ("a,10 / b,25 / c, / Total (all items),38", &[4]),
        ("a,10 / b,25 / c, / Total (all items),98", &[4]),
        ("a,10 / b,25 / c,7 / Total sales,43", &[4]),
        ("a, / b,25 / Total sales,38", &[3]),
        ("Sales total,41 / a,10 / b,25 / c,7", &[1]),
        ("a,10 / b,25 / Total,38 / c,10 / d,25 / Total,39", &[3, 6]),
        ("tea,19.99 / cake,19.99 / pie,39.98 / Total,79.96", &[4]),
        ("ash,10.52 / elm,20.25 / oak,7.11 / fir,37.88 / Total,75.76", &[5]),
        ("a,1 / b,2 / Everything,3", &[3]),
        ("a,1 / b,2 / Total,3 / Source: us,", &[3]),
        ("a,1 / b,2 / Total,", &[3]),
        ("a,1 / b,2 / Average,1.5", &[3]),
        ("a,1 / b,5 / All,2.25", &[3]),
        ("a,1 / b,2 / Total,10", &[3]),
        ("a,1 / b,5 / Total,2.25", &[3]),
        ("a,1 / b,2 / c,6 / Total,9 / Mean,3 / Max,6", &[4, 5, 6]),
        ("a,33.3 / b,33.3 / c,33.3 / All regions,100", &[4]),
        ("a,1 / b,2 / North total,3 / c,4 / South total,4 / Summe,7", &[3, 5, 6]),
        ("a,1 / b,2 / ,3 / c,4 / d,6 / ,10 / ,13", &[3, 6, 7]),
        ("ash,10 / elm,20 / oak,30 / wood,60", &[4]),
        ("ash,10.52 / elm,20.25 / oak,7.11 / wood,37.89", &[4]),
        ("ash,-10.52 / elm,20.25 / oak,-7.11 / wood,2.62", &[4]),
        ("ash,11 / elm,26 / oak,4 / typical,13.6667", &[4]),
        ("Chad,177 / Peru,340 / World,722 / Zambia,205", &[3]),
        ("Europe,153 / FR,68 / DE,85 / Asia,176 / JP,124 / KR,52", &[1, 4]),
        ("ash,12 / elm,27 / oak,5 / wood,44 / tin,31 / zinc,8 / metal,39", &[4, 7]),
        ("12,1.5 / 7,2.25 / 31,4 / 50,7.75", &[4]),
    ] {
        assert_eq!(found(table), expected, "{table}");
    }
}

#[test]
fn summaries_are_found_among_rows_that_are_taken_in_bulk() {
    let value = |k: u64| k * k % 97 + 1;
    let rows = |all: std::ops::Range<u64>| table(all.map(|k| format!("some,{}", value(k))));
    let sum = |label, all: std::ops::Range<u64>| format!("{label},{}", all.map(value).sum::<u64>());
    for (parts, expected) in [
        (vec![rows(0..3000)], &[][..]),
        (vec![rows(0..3000), sum("wood", 0..3000)], &[3001]),
        (vec![sum("wood", 0..3000), rows(0..3000)], &[1]),
        (vec![rows(0..1700), sum("wood", 0..3000), rows(1700..3000)], &[1701]),
        (vec![rows(0..1700), sum("Total", 0..1700), rows(1700..3000)], &[1701]),
        (
            vec![rows(0..1700), sum("", 0..1700), rows(1700..3300), sum("", 1700..3300)],
            &[1701, 3302],
        ),
        (vec![sum("", 0..1700), rows(0..1700), sum("", 1700..3300), rows(1700..3300)], &[1, 1702]),
    ] {
        assert_eq!(found(&parts.join("/")), expected);
    }
}

#[test]
fn ordinary_rows_are_data() {
    let fibonacci = |a: u64, b, count| {
        table(
            std::iter::successors(Some((a, b)), |&(a, b)| Some((b, a + b)))
                .take(count)
                .map(|it| it.0),
        )
    };
    let mut tables = vec![
        table((0..1000).map(|k| format!("{k},{}", k * (k + 1) / 2))),
        table((0..1000).map(|k| [0.7312, 0.7312, -0.7312, -0.7312][k % 4])),
        table((0..=100).map(|k| (f64::from(k) * std::f64::consts::TAU / 25.0).sin())),
    ];
    for count in 4..40 {
        tables.extend([fibonacci(1, 1, count), fibonacci(0, 1, count), fibonacci(55, 89, count)]);
        tables.push(table((0..count).map(|k| 1u64 << k)));
        tables.push(table((0..count).map(|k| 0.5f64.powi(k as i32))));
        tables.push(table((1..count).map(|k| format!("row,{k},{},{}", 25 * k, 1.25 * k as f64))));
    }
    let written = [
        "1 / 2 / 3",
        "3 / 2 / 1",
        "1 / 2 / 3 / 6",
        "a,1 / b,2 / c,3",
        "Al,10 / Jo,20 / Bob,30",
        "1,2 / 3,4 / 5,6",
        "1,4 / 2,5 / 3,9",
        "1,2 / 2,4 / 3,",
        "1,2 / 3,4 / ,6",
        "tea,19.99 / cake,19.99 / pie,39.98",
        "tea,12.49 / cake,7.52 / 7up,20.01",
        "tea,19.99,1 / cake,19.99,1 / pie,39.98,2",
        "Total Energies,5 / Shell,7 / BP,9",
        "Good,10 / Poor,5 / Average,30",
        "Good,10 / Poor,5 / Average,15",
        "Good,30 / Poor,5 / Average,10",
        "Max,5 / Al,2 / Jo,3",
        "5,a / 3,all / 9,b / 4,a / 8,all",
        "a,0 / b,0 / c,0 / ,0",
        "a,5 / b,5 / ,5",
        "Shell,380 / BP,240 / Total,260",
        "Shell,380 / Total,460 / BP,240",
        "Al,3 / Jo,9 / Bo,4 / Max,9",
        "mean,3 / std,1 / min,0 / max,7",
        "total_time,12 / reads,7 / writes,9",
    ];
    for table in tables.iter().map(String::as_str).chain(written) {
        assert_eq!(found(table), [0; 0], "{table:.200}");
    }
}

#[test]
fn random_tables_are_data() {
    let mut state = 1u64;
    let mut draw = |range: u64| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % range
    };
    for (range, offset) in [(2, 0), (3, 1), (10, 0), (19, 9), (1000, 0), (2001, 1000)] {
        for (rows, width) in [(12, 1), (12, 3), (100, 2), (3000, 4)] {
            let mut row =
                || table((0..width).map(|_| draw(range) as i64 - offset)).replace('/', ",");
            let table = table((0..rows).map(|_| row()));
            assert_eq!(found(&table), [0; 0], "{table:.200}");
        }
    }
}

/// Values of both signs keep a running sum among them, where a digest alone rules nothing out.
#[test]
fn subtotals_are_found_among_values_that_cancel() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut rows, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            let group: Vec<i64> =
                (0..random.usize(20..900)).map(|_| random.i64(-99_999..=99_999)).collect();
            rows.extend(group.iter().map(|value| format!("some,{value}")));
            rows.push(format!(",{}", group.iter().sum::<i64>()));
            expected.push(rows.len() as u64);
        }
        assert_eq!(found(&rows.join("/")), expected, "seed {seed}");
    }
}

#[test]
fn long_tables_of_values_that_cancel_are_data() {
    let mut random = fastrand::Rng::with_seed(1);
    for width in [1, 2, 2, 2, 4] {
        let mut row = || table((0..width).map(|_| random.i32(-1000..=1000))).replace('/', ",");
        assert_eq!(found(&table((0..20_000).map(|_| row()))), [0; 0]);
    }
}
