//! The Philox 2x32-10 block function, as IR expressions.

use crate::ir::{BinaryOp, Expr, Type};

/// Computes the Philox block of a 64-bit `counter` and a 32-bit `key`. `bind_temporary` stores a value that is used
/// twice.
pub(super) fn emit_philox(counter: Expr, key: Expr, bind_temporary: &mut dyn FnMut(Expr) -> Expr) -> Expr {
    const MULTIPLIER: i64 = 0xD256_D193;
    const KEY_STEP: i64 = 0x9E37_79B9;
    let (word, wide) = (Type::UInt(4), Type::UInt(8));
    let halves = |value: Expr| [value.cast(word), Expr::binary(BinaryOp::ShiftRight, value, 32.into()).cast(word)];
    let xor = |a, b| Expr::binary(BinaryOp::BitXor, a, b);
    let [low, high] = (0..10).fold(halves(bind_temporary(counter)), |[first, second], round| {
        let [low, high] = halves(bind_temporary(first.cast(wide) * Expr::constant(MULTIPLIER.into(), wide)));
        [xor(xor(high, second), key.clone() + Expr::constant((round * KEY_STEP).into(), word)), low]
    });
    Expr::binary(BinaryOp::BitOr, low.cast(wide), Expr::binary(BinaryOp::ShiftLeft, high.cast(wide), 32.into()))
}
