// The kernels for 64-bit Arm, with and without the dot-product extension. Both are compiled whatever the user's flags
// are, and the second is used only where the processor has it.
#pragma once

#ifdef __aarch64__

#include "pi/cpu/kernels/arm.hpp"

#define PI_TARGET
#define PI_INLINE [[gnu::always_inline]] inline

namespace pi::detail::inline PI_ISA::neon {

using namespace arm;
using arm::load_run;

// Sums of products of codes and activations, four to a lane and step.
struct LongSum {
  PI_INLINE static Ints step(Ints sums, Ints codes, Ints x) {
    const int8x16_t a = as_signed_bytes(codes), b = as_signed_bytes(x);
    return vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
  }
  PI_INLINE static Ints end(Ints sums) { return sums; }
  PI_INLINE static Ints fold(const Ints (&sums)[4]) {
    return vpaddq_s32(vpaddq_s32(sums[0], sums[1]), vpaddq_s32(sums[2], sums[3]));
  }
};

template <int Top, int Steps>
using ByteSum = LongSum;

#include "pi/cpu/kernels/kernels.inl"

}  // namespace pi::detail::inline PI_ISA::neon

namespace pi::detail::inline PI_ISA::neon_dot {

using namespace arm;
using arm::load_run;

// Unless the build assumes the extension, SDOT is written as its encoding. g++ 12 and its assembler offer it only to
// functions that name a whole architecture, and those cannot inline code that the user's flags have extended.
struct LongSum : neon::LongSum {
  PI_INLINE static Ints step(Ints sums, Ints codes, Ints x) {
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sums, as_signed_bytes(codes), as_signed_bytes(x));
#else
    asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".set .Lpi_v\\n, \\n\n"
        ".endr\n"
        ".inst 0x4E809400 + .Lpi_%0 + (.Lpi_%1 << 5) + (.Lpi_%2 << 16)"
        : "+w"(sums)
        : "w"(codes), "w"(x));
    return sums;
#endif
  }
};

template <int Top, int Steps>
using ByteSum = LongSum;

#include "pi/cpu/kernels/kernels.inl"  // NOLINT(readability-duplicate-include)

}  // namespace pi::detail::inline PI_ISA::neon_dot

#undef PI_INLINE
#undef PI_TARGET

#endif
