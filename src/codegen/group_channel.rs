//! Values that pass between the work-groups of one launch.

use super::Target;
use super::printer::Printer;
use crate::ir::{Expr, Ref};

/// A word is stored and loaded whole, and carries its own valid flag, so no fence is needed.
const FUNCTIONS: &str = "\
template <class T> static __device__ __forceinline__ void ft_send(volatile unsigned long long *words, T value)
{
    unsigned parts[(sizeof(T) + 3) / 4] = {};
    memcpy(parts, &value, sizeof(T));
    for (int k = 0; k < (sizeof(T) + 3) / 4; ++k) words[k] = 1ULL << 32 | parts[k];
}
template <class T> static __device__ __forceinline__ void ft_receive(volatile unsigned long long *words, T &value)
{
    unsigned parts[(sizeof(T) + 3) / 4];
    for (;;) {
        unsigned arrived = 1;
        for (int k = 0; k < (sizeof(T) + 3) / 4; ++k) {
            const unsigned long long word = words[k];
            parts[k] = word;
            arrived &= word >> 32;
        }
        if (arrived) break;
        __nanosleep(200);
    }
    memcpy(&value, parts, sizeof(T));
}";

impl Printer {
    pub fn print_channel_call(&mut self, function: &str, words: &Ref, value: &Expr) {
        if self.target != Target::Cuda {
            return self.refuse("communication between running work-groups");
        }
        self.define("ft_send", |_| FUNCTIONS.into());
        let line =
            format!("{function}<{}>(&{}, {});", self.type_name(value.ty()), self.print_ref(words), self.expr(value));
        self.line(line);
    }
}
