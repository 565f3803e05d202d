//! Counter-based random numbers: Philox 2x32 with ten rounds.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::element::{Ordered, Real};
use super::expr::Expr;
use super::graph::{Node, Op};
use crate::ir::{Type, Value};
use crate::runtime::Device;

/// A generator of random arrays. An element depends only on the seed, the number of arrays drawn earlier and its index
/// in C order, so all devices and schedules produce the same bits.
#[derive(Clone, Debug)]
pub struct Random {
    device: Device,
    /// Generates the key and the first counter of each array.
    streams: ChaCha8Rng,
}

impl Random {
    /// Creates a generator of arrays on `device`.
    pub fn new(device: &Device, seed: u64) -> Self {
        Self { device: device.clone(), streams: ChaCha8Rng::seed_from_u64(seed) }
    }

    /// 64 random bits for each element.
    pub fn bits(&mut self, shape: &[usize]) -> Expr<u64> {
        let (key, first): (u32, u64) = self.streams.random();
        let counters = Expr::positions(&self.device, shape).astype::<u64>() + first;
        counters.binary(Op::Random, Expr::from(key))
    }

    /// Reals from 0 up to but not including 1, or integers over their whole range.
    pub fn uniform<T: Ordered>(&mut self, shape: &[usize]) -> Expr<T> {
        let bits = self.bits(shape);
        match T::TYPE {
            Type::F32 => ((bits >> 40).astype::<u32>().astype::<f32>() * 0.5f32.powi(24)).astype(),
            Type::F64 => ((bits >> 11).astype::<f64>() * 0.5f64.powi(53)).astype(),
            _ => bits.astype(),
        }
    }

    /// Standard normal numbers, by the Box-Muller transform of two uniform arrays.
    pub fn normal<T: Real>(&mut self, shape: &[usize]) -> Expr<T> {
        let constant = |value: f64| Expr::<T>::new(Ok(Node::scalar(T::TYPE, Value::Real(value).convert(T::TYPE))));
        let radius = ((-self.uniform::<T>(shape)).ln_1p() * constant(-2.0)).sqrt();
        radius * (self.uniform::<T>(shape) * constant(std::f64::consts::TAU)).cos()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known-answer vectors published with Random123.
    #[test]
    fn philox_matches_known_answer_vectors() {
        let answers: [(u64, u32, u64); 3] = [
            (0, 0, 0x6cd1_0df2_ff1d_ae59),
            (u64::MAX, u32::MAX, 0xab4f_d7ad_2c3f_628b),
            (0x85a3_08d3_243f_6a88, 0x1319_8a2e, 0xf62a_4c12_dd7c_e038),
        ];
        let device = Device::best().unwrap();
        for (counter, key, block) in answers {
            let counter = crate::array::Array::scalar(&device, counter).unwrap().lazy();
            assert_eq!(counter.binary::<u64, u32>(Op::Random, key.into()).item().unwrap(), block);
        }
    }
}
