//! Views, indexing, `.npy` files and formatting.

use fortile::array::{Array, Order, multi_take_put};
use ndarray::{Array1, Axis, NewAxis, array, s};

use super::{assert_equal, assert_error, create_sample, device, upload};

#[test]
fn slices_match_ndarray() {
    let (a, x) = create_sample(&[20_000], 1);
    for (start, end) in (0..200).map(|k| (k * 97, k * 97 + (k * k * 31) % (20_001 - k * 97))) {
        assert_eq!(x.slice(s![start..end]).unwrap().to_ndarray().unwrap(), a.slice(s![start..end]).into_dyn());
    }
    assert_equal(x.reversed(0).unwrap(), a.slice(s![..;-1]));
    let (a, x) = create_sample(&[7, 8, 9], 2);
    let part = s![1..6;-2, -3, NewAxis, ..;4];
    assert_equal(x.slice(part).unwrap(), a.slice(part));
    assert_equal(x.permuted(&[1, 2, 0]).unwrap() + x.lazy().permuted(&[1, 2, 0]), a.permuted_axes(vec![1, 2, 0]) * 2.0);
}

#[test]
fn take_reads_by_index() {
    let device = device();
    let indices = Array::arange(&device, 0u32, 200_000, 2).unwrap();
    let x = Array::arange(&device, 0f32, 600_000.0, 3.0).unwrap();
    assert_equal(x.take(&indices), Array1::range(0f32, 600_000.0, 6.0));
    assert_eq!(x.subset_min(indices.slice(s![5..]).unwrap()).item().unwrap(), 30.0);
    assert_error(x.take(upload(&array![3u32, 200_000])).eval(), "index 200000 is outside");
    let (a, x) = create_sample(&[5, 6, 7], 3);
    assert_equal(x.take_axis(1, upload(&array![5, 0, 5])), a.select(Axis(1), &[5, 0, 5]));
    assert_error(x.take(upload(&array![0, -1])).eval(), "index -1 is outside");
}

#[test]
fn put_stores_last_duplicate_and_writes_nothing_on_error() {
    let indices = Array1::from_shape_fn(5000, |i| (i * i % 37) as i32);
    let ((mut a, x), (b, values)) = (create_sample(&[40], 4), create_sample(&[5000], 5));
    x.put(upload(&indices), &values).unwrap();
    indices.iter().zip(&b).for_each(|(index, value)| a[*index as usize] = *value);
    assert_eq!(x.to_ndarray().unwrap(), a);
    x.put_add(upload(&indices), &values).unwrap();
    indices.iter().zip(&b).for_each(|(index, value)| a[*index as usize] += *value);
    assert_error(x.put(upload(&array![1, 40]), 0.0), "index 40 is outside");
    assert_eq!(x.to_ndarray().unwrap(), a);
    x.put(upload(&Array1::from_iter((0..40).rev())), &x).unwrap();
    assert_eq!(x.to_ndarray().unwrap(), a.slice(s![..;-1]).into_dyn());
}

#[test]
fn multi_take_put_copies_every_pair() {
    let (a, source) = create_sample(&[17 * 8], 6);
    let (from, to) = (array![7, 6, 5, 4, 3, 2, 1, 0], array![0, 1, 2, 3, 32, 33, 34, 35]);
    let pair = |field: usize| (source.slice(s![8 * field..]).unwrap(), Array::zeros(&device(), &[96]).unwrap());
    let pairs: Vec<_> = (0..17).map(pair).collect();
    multi_take_put(&pairs, upload(&from), upload(&to)).unwrap();
    for (field, (_, destination)) in pairs.iter().enumerate() {
        let mut expected = vec![0.0; 96];
        from.iter().zip(&to).for_each(|(from, to)| expected[*to as usize] = a[8 * field + *from as usize]);
        assert_eq!(destination.to_vec().unwrap(), expected);
    }
}

#[test]
fn files_and_printing() {
    let directory = tempfile::tempdir().unwrap();
    let (path, (a, x)) = (directory.path().join("a.npy"), create_sample(&[3, 4], 7));
    x.t().write_npy(&path).unwrap();
    let read = Array::<f64>::read_npy(&device(), &path).unwrap();
    assert!(read.is_dense(Order::Fortran) && read.to_ndarray().unwrap() == a.t());
    assert_error(Array::<i32>::read_npy(&device(), &path), "cannot read");
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..bytes.len() - 9]).unwrap();
    assert_error(Array::<f64>::read_npy(&device(), &path), "cannot read");
    assert_eq!(format!("{x:.2}"), format!("{a:.2}"));
}

#[test]
fn npy_files_of_any_version_and_byte_order() {
    let directory = tempfile::tempdir().unwrap();
    let file = |version: u8, descriptor: &str, shape: &str, data: &[u8]| {
        let header = format!("{{'descr': {descriptor}, 'fortran_order': False, 'shape': {shape}}}\n");
        let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        let path = directory.path().join("a.npy");
        std::fs::write(&path, [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()).unwrap();
        path
    };
    for version in 1..=3 {
        let read = Array::<i16>::read_npy(&device(), file(version, "'>i2'", "(2, 2)", &[0, 1, 0, 2, 1, 0, 255, 255]));
        assert!(read.as_ref().unwrap().is_dense(Order::C));
        assert_eq!(read.unwrap().to_vec().unwrap(), [1, 2, 256, -1]);
    }
    let booleans = Array::<bool>::read_npy(&device(), file(1, "'|b1'", "(3,)", &[0, 1, 2])).unwrap();
    assert_eq!(booleans.astype::<i32>().to_vec().unwrap(), [0, 1, 1]);
    assert_eq!(Array::<u8>::read_npy(&device(), file(1, "'|u1'", "()", &[7])).unwrap().item().unwrap(), 7);

    let nested = format!("{}{}", "[".repeat(500), "]".repeat(500));
    for (descriptor, shape) in [(&*nested, "()"), ("'|u1'", "(4000000000000,)"), ("'|u1'", "(4294967296, 4294967296)")]
    {
        assert_error(Array::<u8>::read_npy(&device(), file(1, descriptor, shape, &[7])), "cannot read");
    }
    let path = directory.path().join("long.npy");
    std::fs::write(&path, b"\x93NUMPY\x02\x00\xff\xff\xff\xff{").unwrap();
    assert_error(Array::<u8>::read_npy(&device(), &path), "header claims");
}

#[test]
fn cached_calls_use_their_own_buffers_sizes_and_scalars() {
    for (round, length) in [10, 10, 20_000, 10, 20_000].into_iter().enumerate() {
        let ((a, x), factor) = (create_sample(&[length], round as u64), round as f64);
        assert_eq!((&x * factor).sum().item().unwrap(), a.sum() * factor);
        let running = x.inclusive_scan(0, factor, |total, term| total + term).to_vec().unwrap();
        assert_eq!(running[length - 1], a.sum() + factor);
    }
}

#[test]
fn empty_arrays_work() {
    let x = create_sample(&[0, 3], 1).1;
    assert_eq!((&x + 1.0).to_ndarray().unwrap().shape(), [0, 3]);
    assert_eq!((x.sum().item().unwrap(), x.sum_axis(0).to_vec().unwrap()), (0.0, vec![0.0; 3]));
    assert_eq!(x.cumsum(0).to_vec().unwrap().len(), 0);
    assert_eq!(x.take(Array::<i32>::empty(&device(), &[0]).unwrap()).eval().unwrap().shape(), [0, 3]);
    assert_error(x.max().item(), "empty array");
}
