//! Seeded random choices.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// The methods take `&self`, so that calls can be nested in one expression.
pub struct Random(RefCell<ChaCha8Rng>);

impl Random {
    /// Different `stream` values give independent sequences for one `seed`.
    pub fn new(seed: u64, stream: u64) -> Self {
        let mut generator = ChaCha8Rng::seed_from_u64(seed);
        generator.set_stream(stream);
        Self(RefCell::new(generator))
    }

    pub fn draw(&self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.0.borrow_mut().next_u32() as usize % (range.end() - range.start() + 1)
    }

    /// Returns true with a probability of `percent` in 100.
    pub fn draw_bool(&self, percent: usize) -> bool {
        self.draw(0..=99) < percent
    }

    pub fn choose<T: Clone>(&self, items: &[T]) -> T {
        items[self.draw(0..=items.len() - 1)].clone()
    }

    /// Chooses among `(weight, item)` pairs. An item of weight 0 is never chosen.
    pub fn choose_weighted<T: Clone>(&self, items: &[(usize, T)]) -> T {
        let expanded: Vec<&T> = items.iter().flat_map(|(weight, item)| std::iter::repeat_n(item, *weight)).collect();
        self.choose(&expanded).clone()
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        for index in 1..items.len() {
            items.swap(index, self.draw(0..=index));
        }
    }
}
