//! `.npz` inputs: all variants of numpy's format, and malformed or oversized files.

use crate::command::TestDirectory;

const COPY: &str = "subroutine copy(l, m, n, a, b)\ncomplex(8) a(l, m, n), b(l, m, n)\nb = a\nend";

/// `raw` writes an entry `a` that consists of a header and `megabytes` MiB of zeros.
const RAW: &str = r#"
import struct, zipfile
def header(shape, descr='<c16', length=None):
    text = repr(dict(descr=descr, fortran_order=False, shape=shape)).encode()
    return b'\x93NUMPY\x02\x00' + struct.pack('<I', length or 266) + text.ljust(265) + b'\n'
def raw(name, start, megabytes=0):
    with zipfile.ZipFile(name + '.npz', 'w', zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open('a.npy', 'w', force_zip64=True) as entry:
            entry.write(start)
            for _ in range(megabytes):
                entry.write(bytes(1 << 20))
"#;

#[test]
fn every_version_order_and_byte_order_is_read() {
    let directory = TestDirectory::with_files(&[("copy.f90", COPY)]);
    let array = "a = np.arange(37 * 3 * 29).reshape(37, 3, 29) * (1 - 2j)";
    directory.run_numpy(&format!(
        "{RAW}{array}
for version, order, kind in [(1, 'C', '>c16'), (2, 'F', '>c8'), (3, 'C', '<c8')]:
    with zipfile.ZipFile(f'{{version}}.npz', 'w') as archive, archive.open('a.npy', 'w') as entry:
        np.lib.format.write_array(entry, a.astype(kind, order=order), version=(version, 0))
raw('4', header(a.shape, '=c16') + a.tobytes())  # A byte of this header's length is a line feed.
np.savez('empty.npz', a=a[:, :0])"
    ));
    for name in ["1", "2", "3", "4", "empty"] {
        directory
            .run_fortile(&format!("run copy.f90 --target c --inputs {name}.npz --outputs out{name}.npz"))
            .assert_status(0);
    }
    directory.run_numpy(&format!(
        "{array}
assert all(np.array_equal(np.load(f'out{{name}}.npz')['b'], a) for name in '1234')
assert np.load('outempty.npz')['b'].shape == (37, 0, 29)"
    ));
}

#[test]
fn malformed_or_oversized_files_are_rejected_under_a_memory_limit() {
    let directory = TestDirectory::with_files(&[("copy.f90", COPY)]);
    directory.run_numpy(&format!(
        "{RAW}
raw('header', header((1, 1, 1), length=2**32 - 1), 1)
raw('bomb', header((1024, 1024, 160)), 8)
raw('overflow', header((2**62, 2**62, 4)))
raw('surplus', header((1, 1, 1)), 8)
raw('short', header((1024, 1024, 1)), 8)
raw('nested', header((), [[[[[[[[]]]]]]]]))
raw('pickle', header((1,), '|O'))"
    ));
    for (name, cause) in [
        ("header", "its header claims"),
        ("bomb", "has insufficient memory"),
        ("overflow", "allocation limit"),
        ("surplus", "does not have shape"),
        ("short", "does not have shape"),
        ("nested", "not a plain array"),
        ("pickle", "no Fortran counterpart"),
    ] {
        let line = format!("fortile run copy.f90 --target c --inputs {name}.npz --outputs out.npz");
        directory.run_shell(&format!("ulimit -v 4000000; {line}")).assert_status(2).assert_output_contains(cause);
    }
    assert!(!directory.path("out.npz").exists());
}
