//! Matrices from arrays, from sprs and from files.

use fortile::Result;
use fortile::sparse::{HostMatrix, MarketFile, Scalar};
use num_complex::{Complex64, c64};

fn matrix<T: Scalar>(triplets: &[(usize, usize, T)]) -> HostMatrix<T> {
    HostMatrix::from_triplets((3, 3), triplets).unwrap()
}

fn read<T: Scalar>(bytes: impl AsRef<[u8]>) -> Result<HostMatrix<T>> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.mtx");
    std::fs::write(&path, bytes).unwrap();
    MarketFile::open(path)?.read()
}

fn file(kind: &str, rest: &str) -> String {
    format!("%%MatrixMarket matrix coordinate {kind}\n{rest}")
}

#[test]
fn all_constructors_produce_the_same_matrix() {
    let expected = matrix(&[(0, 0, 2.0), (0, 2, 4.0), (2, 1, 5.0)]);
    let unsorted = HostMatrix::from_csr((3, 3), &[0i32, 3, 3, 4], &[2i32, 0, 2, 1], &[1.0, 2.0, 3.0, 5.0]);
    assert_eq!(unsorted.unwrap(), expected);
    assert_eq!(HostMatrix::from_csc((3, 3), &[0i64, 1, 2, 3], &[0u64, 2, 0], &[2.0, 5.0, 4.0]).unwrap(), expected);
    let rows = sprs::CsMatI::<f64, u32, usize>::new((3, 3), vec![0, 2, 2, 3], vec![0, 2, 1], vec![2.0, 4.0, 5.0]);
    assert_eq!(HostMatrix::from_sprs(rows.view()).unwrap(), expected);
    assert_eq!(HostMatrix::from_sprs(rows.to_csc().view()).unwrap(), expected);
    let last_row = HostMatrix::from_sprs(rows.slice_outer(2..)).unwrap();
    assert_eq!(last_row.triplets().collect::<Vec<_>>(), [(0, 1, 5.0)]);
    assert_eq!(expected.symmetry(), None);
}

#[test]
fn invalid_structure_is_rejected_with_its_cause() {
    let cases: [(&[i64], &[i64], &str); 8] = [
        (&[0, 2], &[0, 1], "has 2 entries, but needs 3"),
        (&[0, 1, 2], &[0], "column indices has 1"),
        (&[0, 3, 2], &[0, 1], "offset 2 decreases"),
        (&[0, -1, 2], &[0, 1], "offset 1 decreases"),
        (&[1, 2, 3], &[0, 1], "from 1 to 3"),
        (&[0, 1, 2], &[0, 2], "column 2"),
        (&[0, 1, 2], &[-1, 0], "column -1"),
        (&[0, 1, 2], &[1 << 32, 0], "column 4294967296"),
    ];
    for (offsets, columns, cause) in cases {
        let error = HostMatrix::from_csr((2, 2), offsets, columns, &[1.0, 1.0]).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    assert!(HostMatrix::from_triplets((2, 2), &[(2, 0, 1.0)]).unwrap_err().message().contains("outside"));
}

#[test]
fn files_of_every_kind_are_read() {
    let real = |kind, rest| read::<f64>(file(kind, rest)).unwrap();
    assert_eq!(real("integer general", "3 3 2\n1 2 4\n1 2 1"), matrix(&[(0, 1, 5.0)]));
    assert_eq!(real("pattern symmetric", "3 3 2\n1 1\n3 1\n"), matrix(&[(0, 0, 1.0), (2, 0, 1.0), (0, 2, 1.0)]));
    assert_eq!(real("real skew-symmetric", "3 3 1\n2 1 2.5D0\n"), matrix(&[(1, 0, 2.5), (0, 1, -2.5)]));
    for (kind, mirrored) in [("complex hermitian", c64(1.0, -2.0)), ("complex symmetric", c64(1.0, 2.0))] {
        let actual = read::<Complex64>(file(kind, "3 3 1\n2 1 1 2\n")).unwrap();
        assert_eq!(actual, matrix(&[(1, 0, c64(1.0, 2.0)), (0, 1, mirrored)]));
    }
    let saved =
        b"\xef\xbb\xbf%%MatrixMarket MATRIX Coordinate Real General\r\n% caf\xe9\r\n\r\n 3\t3 1\r\n2 3 1E-1\r\n\r\n";
    assert_eq!(read::<f64>(saved).unwrap(), matrix(&[(1, 2, 0.1)]));
}

#[test]
fn arrays_are_read_column_by_column() {
    let array = |kind: &str, rest: &str| read::<f64>(file(kind, rest).replace("coordinate", "array")).unwrap();
    assert_eq!(array("real general", "3 3\n0\n1\n0\n0\n0\n0\n2\n0\n0"), matrix(&[(1, 0, 1.0), (0, 2, 2.0)]));
    assert_eq!(array("real symmetric", "3 3\n0\n0\n0\n1\n2\n0"), matrix(&[(1, 1, 1.0), (2, 1, 2.0), (1, 2, 2.0)]));
    assert_eq!(array("real skew-symmetric", "3 3\n0\n0\n4"), matrix(&[(2, 1, 4.0), (1, 2, -4.0)]));
}

#[test]
fn invalid_files_are_rejected_with_their_line() {
    for (text, cause) in [
        (String::new(), "a.mtx:1: expected `%%MatrixMarket"),
        (file("complex general", "1 1 0"), "a.mtx:1: the matrix is complex"),
        (file("real general", "2 2 1\n3 1 1"), "a.mtx:3: entry (3, 1) is outside"),
        (file("real general", "2 2 1\n0 1 1"), "a.mtx:3: entry (0, 1) is outside"),
        (file("real general", "2 2 1\n1 1 x"), "a.mtx:3: x is not a number"),
        (file("real general", "2 2 1\n1 1 1 2"), "a.mtx:3: expected 3 numbers"),
        (file("real general", "2 2 999999999999\n1 1 1"), "ends after 1 of"),
        (file("real general", "2 2 1\n1 1 1\n2 2 1"), "a.mtx:4: there are more"),
        (file("real general", "99999999999 2 0"), "exceeds the limit"),
        (file("real general", "1000000000 1000000000 1\n1 1 1"), "a.mtx:2: 1 entries are too few"),
        (file("real general", "1000000000 1000000000").replace("coordinate", "array"), "ends after 0 of"),
        (file("real general", &"%".repeat(2 << 20)), "a.mtx:2: the line exceeds the limit"),
        (file("pattern skew-symmetric", "2 2 0"), "a.mtx:1: a pattern cannot be"),
        (file("real skew-symmetric", "2 2 1\n1 1 1"), "a.mtx:3: diagonal entry (1, 1) violates"),
        (file("real symmetric", "2 3 0"), "cannot be symmetric"),
        (file("real symmetric", "2 2 2\n1 2 1\n2 1 1"), "a.mtx:4: a symmetric file holds one triangle"),
    ] {
        let error = read::<f64>(text).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    assert!(read::<f32>(file("real general", "1 1 1\n1 1 1e300")).unwrap_err().message().contains("too large"));
    assert!(read::<Complex64>(file("complex hermitian", "1 1 1\n1 1 1 2")).unwrap_err().message().contains("diagonal"));
}
