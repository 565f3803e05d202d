//! Transfers between pageable host memory and a device, through pinned staging buffers.
//!
//! A driver sees only the staging buffers, so the caller's memory is free on return whatever its kind. A transfer is
//! cut into batches that fit one buffer. One thread cannot copy as fast as the bus, so several take batches in turn,
//! each packing one while the device copies another.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::Device;
use crate::drivers::{Address, Driver, Endpoint, Fence, check_not_forked};
use crate::section::{Rectangle, Section, is_gap_small};
use crate::{Result, lock};

const STAGING_BYTES: usize = 2 << 20;
const STAGING_ALIGNMENT: usize = 64;
const MAX_THREAD_COUNT: usize = 12;
/// A further thread starts for this many bytes.
const BYTES_PER_THREAD: usize = 4 << 20;
const MAX_PITCH: usize = i32::MAX as usize;
/// A strided copy of rows of at least this many bytes is as fast as a contiguous copy.
const WIDE_ROW_BYTES: usize = 4 << 10;

/// A section of host memory, and the same shape at `offset` in a device buffer.
pub struct Transfer {
    pub section: Section,
    pub buffer: Address,
    pub offset: usize,
    pub buffer_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Upload,
    Download,
}

/// One copy between a staging buffer and the device.
struct Piece {
    host: Rectangle,
    buffer: Address,
    offset: usize,
    /// The distance between rows in the staging buffer. If it is the host's, the gaps are copied too.
    staging_pitch: usize,
}

impl Piece {
    fn get_staging_bytes(&self) -> usize {
        Rectangle { pitch: self.staging_pitch, ..self.host }.get_span_bytes().next_multiple_of(STAGING_ALIGNMENT)
    }

    /// Copies the rows between the caller's memory and `staging`.
    unsafe fn copy_on_host(&self, direction: Direction, staging: usize, staging_pitch: usize) {
        let Rectangle { start, width, row_count, pitch } = self.host;
        for row in 0..row_count {
            let (host, staged) = ((start + row * pitch) as *mut u8, (staging + row * staging_pitch) as *mut u8);
            unsafe {
                if direction == Direction::Upload {
                    staged.copy_from_nonoverlapping(host, width);
                } else if std::slice::from_raw_parts(host, width) != std::slice::from_raw_parts(staged, width) {
                    // An argument that the kernel might have written but did not may be in read-only memory.
                    host.copy_from_nonoverlapping(staged, width);
                }
            }
        }
    }

    unsafe fn enqueue(&self, driver: &dyn Driver, direction: Direction, staging: usize) -> Result<()> {
        let pinned = Endpoint::Pinned { address: staging, pitch: self.staging_pitch };
        let device = Endpoint::Device { buffer: self.buffer, offset: self.offset, pitch: self.host.pitch };
        let (width, row_count) = match self.staging_pitch == self.host.pitch {
            true => (self.host.get_span_bytes(), 1),
            false => (self.host.width, self.host.row_count),
        };
        let (destination, source) = if direction == Direction::Upload { (device, pinned) } else { (pinned, device) };
        unsafe { driver.copy(destination, source, width, row_count) }
    }
}

fn split_rows(rectangle: Rectangle, max_row_count: usize) -> impl Iterator<Item = Rectangle> {
    (0..rectangle.row_count).step_by(max_row_count.max(1)).map(move |first| Rectangle {
        start: rectangle.start + first * rectangle.pitch,
        row_count: max_row_count.clamp(1, rectangle.row_count - first),
        ..rectangle
    })
}

/// Drivers limit the pitch, and require that the gap after the last row also ends before the buffer does, at `end`.
pub(super) fn split_for_driver(rectangle: Rectangle, end: usize) -> impl Iterator<Item = Rectangle> {
    split_rows(rectangle, if rectangle.pitch > MAX_PITCH { 1 } else { (end - rectangle.start) / rectangle.pitch })
}

fn split_into_pieces(transfers: &[Transfer], direction: Direction) -> Vec<Piece> {
    let mut pieces = vec![];
    for Transfer { section, buffer, offset, buffer_bytes } in transfers {
        let start = section.get_span().start;
        for rectangle in
            section.iter_rectangles().flat_map(|part| split_for_driver(part, start + buffer_bytes - offset))
        {
            // An upload of the gaps would overwrite elements of which the device may hold the only valid copy.
            let copies_gaps = direction == Direction::Download
                && rectangle.width < WIDE_ROW_BYTES
                && is_gap_small(rectangle.width, rectangle.pitch);
            let staging_pitch = if copies_gaps { rectangle.pitch } else { rectangle.width };
            for rows in split_rows(rectangle, STAGING_BYTES / staging_pitch) {
                pieces.extend((0..rows.width).step_by(STAGING_BYTES).map(|skipped| {
                    let host = Rectangle {
                        start: rows.start + skipped,
                        width: STAGING_BYTES.min(rows.width - skipped),
                        ..rows
                    };
                    Piece { host, buffer: *buffer, offset: offset + host.start - start, staging_pitch }
                }));
            }
        }
    }
    pieces
}

fn count_staging_bytes(pieces: &[Piece]) -> usize {
    pieces.iter().map(Piece::get_staging_bytes).sum()
}

/// Each piece with its address in a batch that is staged at `start`.
fn iter_staged(batch: &[Piece], start: usize) -> impl Iterator<Item = (&Piece, usize)> {
    batch.iter().scan(start, |next, piece| Some((piece, std::mem::replace(next, *next + piece.get_staging_bytes()))))
}

fn group_into_batches(pieces: &[Piece]) -> Vec<&[Piece]> {
    let mut batch_bytes = pieces.first().map_or(0, Piece::get_staging_bytes);
    let fits_batch = |_: &Piece, next: &Piece| {
        let fits = batch_bytes + next.get_staging_bytes() <= STAGING_BYTES;
        batch_bytes = if fits { batch_bytes } else { 0 } + next.get_staging_bytes();
        fits
    };
    pieces.chunk_by(fits_batch).collect()
}

/// One thread's pair of staging buffers.
pub(super) struct Stager {
    start: usize,
    current: usize,
    used_bytes: usize,
    /// After the last copy that was queued on the other buffer.
    other_fence: Option<Box<dyn Fence>>,
}

impl Stager {
    /// Staging memory that no queued copy uses. The previous reservation stays intact.
    fn reserve(&mut self, driver: &dyn Driver, bytes: usize) -> Result<usize> {
        if self.used_bytes + bytes > STAGING_BYTES {
            if let Some(fence) = self.other_fence.replace(driver.record_fence()?) {
                fence.wait()?;
            }
            (self.current, self.used_bytes) = (1 - self.current, 0);
        }
        self.used_bytes += bytes;
        Ok(self.start + self.current * STAGING_BYTES + self.used_bytes - bytes)
    }

    unsafe fn upload<'a>(&mut self, driver: &dyn Driver, batches: impl Iterator<Item = &'a [Piece]>) -> Result<()> {
        for batch in batches {
            for (piece, staging) in iter_staged(batch, self.reserve(driver, count_staging_bytes(batch))?) {
                unsafe { piece.copy_on_host(Direction::Upload, staging, piece.staging_pitch) };
                unsafe { piece.enqueue(driver, Direction::Upload, staging) }?;
            }
        }
        Ok(())
    }

    unsafe fn download<'a>(&mut self, driver: &dyn Driver, batches: impl Iterator<Item = &'a [Piece]>) -> Result<()> {
        let unpack = |(batch, start, fence): (&[Piece], usize, Box<dyn Fence>)| {
            fence.wait()?;
            for (piece, staging) in iter_staged(batch, start) {
                unsafe { piece.copy_on_host(Direction::Download, staging, piece.staging_pitch) };
            }
            Ok(())
        };
        let mut in_flight = None;
        for batch in batches {
            let start = self.reserve(driver, count_staging_bytes(batch))?;
            for (piece, staging) in iter_staged(batch, start) {
                unsafe { piece.enqueue(driver, Direction::Download, staging) }?;
            }
            in_flight.replace((batch, start, driver.record_fence()?)).map_or(Ok(()), unpack)?;
        }
        in_flight.map_or(Ok(()), unpack)
    }
}

impl Device {
    /// Queues copies to the device. The host sections may be changed on return.
    ///
    /// # Safety
    /// The host sections are readable, and the buffers are live.
    pub(crate) unsafe fn upload(&self, transfers: &[Transfer]) -> Result<()> {
        unsafe { self.transfer(transfers, Direction::Upload) }
    }

    /// Waits for earlier work, and copies to the host.
    ///
    /// # Safety
    /// The host sections are writable wherever they differ from the device's, and the buffers are live.
    pub(crate) unsafe fn download(&self, transfers: &[Transfer]) -> Result<()> {
        unsafe { self.transfer(transfers, Direction::Download) }
    }

    unsafe fn transfer(&self, transfers: &[Transfer], direction: Direction) -> Result<()> {
        if transfers.is_empty() {
            return Ok(());
        }
        check_not_forked()?;
        let bytes: usize = transfers.iter().map(|transfer| transfer.section.count_bytes()).sum();
        self.transferred_bytes[direction as usize].fetch_add(bytes as u64, Ordering::Relaxed);
        let pieces = split_into_pieces(transfers, direction);
        let (batches, next_index) = (group_into_batches(&pieces), AtomicUsize::new(0));
        let work = || {
            let take_batch = || batches.get(next_index.fetch_add(1, Ordering::Relaxed)).copied();
            unsafe { self.transfer_batches(std::iter::from_fn(take_batch), direction) }
        };
        let thread_count = match (count_staging_bytes(&pieces) / BYTES_PER_THREAD).min(MAX_THREAD_COUNT) {
            0 | 1 => return work(),
            count => count.min(std::thread::available_parallelism().map_or(1, usize::from)),
        };
        std::thread::scope(|scope| {
            // The batches of a thread that cannot start go to the others.
            let threads: Vec<_> =
                (1..thread_count).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work)).collect();
            let own_result = work();
            let results = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            results.fold(own_result, Result::and)
        })
    }

    unsafe fn transfer_batches<'a>(
        &self,
        batches: impl Iterator<Item = &'a [Piece]>,
        direction: Direction,
    ) -> Result<()> {
        if self.is_host() {
            for piece in batches.flatten() {
                unsafe { piece.copy_on_host(direction, piece.buffer.wrapping_add(piece.offset), piece.host.pitch) };
            }
            return Ok(());
        }
        let (driver, idle_stager) = (&*self.driver, lock(&self.idle_stagers).pop());
        let mut stager = match idle_stager {
            Some(stager) => stager,
            None => Stager {
                start: driver.allocate_pinned(2 * STAGING_BYTES)?,
                current: 0,
                used_bytes: 0,
                other_fence: None,
            },
        };
        let result = match direction {
            Direction::Upload => unsafe { stager.upload(driver, batches) },
            Direction::Download => unsafe { stager.download(driver, batches) },
        };
        lock(&self.idle_stagers).push(stager);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::Target;
    use crate::device::select_device;
    use crate::section::Axis;

    #[test]
    fn sections_of_every_shape_are_transferred_exactly() {
        const BYTES: usize = 9 << 20;
        let axis = |count, stride| Axis { count, stride };
        let shapes = [
            Section::from(3..BYTES - 5),
            Section::new(8, 8, [axis(1000, 8), axis(1100, 8016)]),
            Section::new(BYTES - 8 - 999 * 8000, 8, [axis(1000, 8000)]),
            Section::new(0, 8, [axis(40, 16), axis(30, 4000), axis(20, 400_000)]),
            Section::new(1, STAGING_BYTES + 7, [axis(2, 2 * STAGING_BYTES)]),
        ];
        let source: Vec<u8> = (0..=250).chain([7]).collect::<Vec<u8>>().repeat(BYTES / 250)[..BYTES].to_vec();
        for target in [Target::OpenCl, Target::C] {
            let device = Device::open(&select_device(Some(target), None).unwrap()).unwrap();
            let [buffer, copy] = [(); 2].map(|()| device.allocate(BYTES).unwrap());
            for shape in &shapes {
                let create_transfer = |host: usize| [buffer.create_transfer(shape.rebase(0, host), host)];
                let (mut expected, mut actual) = (vec![0; BYTES], vec![0; BYTES]);
                shape.iter_runs().for_each(|run| expected[run.clone()].copy_from_slice(&source[run]));

                buffer.write(0, &source).unwrap();
                unsafe { device.download(&create_transfer(actual.as_mut_ptr() as usize)) }.unwrap();
                assert!(actual == expected, "download of {shape:?} on {target}");

                copy.write(0, &vec![0; BYTES]).unwrap();
                copy.copy_section(shape.get_span().start, &buffer, shape).unwrap();
                copy.read(0, &mut actual).unwrap();
                assert!(actual == expected, "copy of {shape:?} on {target}");

                buffer.write(0, &vec![0; BYTES]).unwrap();
                unsafe { device.upload(&create_transfer(source.as_ptr() as usize)) }.unwrap();
                buffer.read(0, &mut actual).unwrap();
                assert!(actual == expected, "upload of {shape:?} on {target}");
            }
        }
    }
}
