// How each weight format is read on the GPU. A Reader gives a row in runs of `width` values, a run to a thread.
#pragma once

#include "pi/cuda/kernels/warp.cuh"
#include "pi/quant/floats.hpp"

// Applies a macro to each format that pi::cuda is built for.
#define PI_FOR_EACH_FORMAT(apply) \
  apply(F32) apply(F16) apply(BF16) apply(Q8_0) apply(Q4_0) apply(Q6_K) apply(Q2) apply(Q1)

namespace pi::detail::gpu {

// Any format can be read through its own decode().
template <class Q>
struct Reader {
  static constexpr int width = 8;

  __device__ static void decode(const std::byte* row, int /*columns*/, int run, float (&out)[width]) {
    const auto* blocks = reinterpret_cast<const typename Q::Block*>(row);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const int column = run * width + i;
      out[i] = Q::decode(blocks[column / Q::block_size], column % Q::block_size);
    }
  }
};

template <>
__device__ inline void Reader<F32>::decode(const std::byte* row, int /*columns*/, int run, float (&out)[8]) {
  load_floats(reinterpret_cast<const float*>(row) + 8 * run, out);
}

template <>
__device__ inline void Reader<F16>::decode(const std::byte* row, int /*columns*/, int run, float (&out)[8]) {
  widen_halves(load<uint4>(row, run), out);
}

template <>
__device__ inline void Reader<BF16>::decode(const std::byte* row, int /*columns*/, int run, float (&out)[8]) {
  const uint4 all = load<uint4>(row, run);
  const unsigned pairs[4] = {all.x, all.y, all.z, all.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) out[i] = __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000U);
}

// 32 signed bytes, and a scale for each 16.
struct ByteRun {
  unsigned words[8];
  float scales[2];
};

__device__ inline void load_words(const void* data, int index, unsigned* out) {
  const uint4 words = load<uint4>(data, index);
  out[0] = words.x, out[1] = words.y, out[2] = words.z, out[3] = words.w;
}

// For formats that define unpack().
template <class Q>
struct ByteReader {
  static constexpr int width = 32;

  // A byte in the low bits of 2^23 is a float already, which spares the slow conversion instruction.
  __device__ static void decode(const std::byte* row, int columns, int run, float (&out)[width]) {
    const ByteRun bytes = Reader<Q>::unpack(row, columns, run);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const unsigned biased = __byte_perm(bytes.words[i / 4] ^ 0x80808080U, 0x4B000000U, 0x7440 + i % 4);
      out[i] = (__uint_as_float(biased) - (0x1p23F + 128)) * bytes.scales[i / 16];
    }
  }
};

template <>
struct Reader<Q8_0> : ByteReader<Q8_0> {
  __device__ static ByteRun unpack(const std::byte* row, int columns, int run) {
    ByteRun bytes;
    load_words(row, 2 * run, bytes.words);
    load_words(row, 2 * run + 1, bytes.words + 4);
    bytes.scales[0] = bytes.scales[1] = __half2float(load<__half>(row + columns, run));
    return bytes;
  }
};

// A nibble at the top of a byte, with its first bit flipped, is 16 times its signed value.
template <>
struct Reader<Q4_0> : ByteReader<Q4_0> {
  __device__ static ByteRun unpack(const std::byte* row, int columns, int run) {
    ByteRun bytes;
    load_words(row, run, bytes.words);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bytes.words[4 + i] = (bytes.words[i] & 0xF0F0F0F0U) ^ 0x80808080U;
      bytes.words[i] = (bytes.words[i] << 4 & 0xF0F0F0F0U) ^ 0x80808080U;
    }
    bytes.scales[0] = bytes.scales[1] = __half2float(load<__half>(row + columns / 2, run)) / 16;
    return bytes;
  }
};

// Likewise, six bits at the top of a byte are 4 times their value.
template <>
struct Reader<Q6_K> : ByteReader<Q6_K> {
  __device__ static ByteRun unpack(const std::byte* row, int columns, int run) {
    const int blocks = columns / 256, block = run / 8;
    const Q6_K::Place at = Q6_K::place(run % 8 * 32);
    const std::byte *low_at = row + 128 * block + at.low, *high_at = row + 128 * blocks + 64 * block + at.high;
    unsigned low[8], high[8];
    load_words(low_at, 0, low), load_words(low_at, 1, low + 4);
    load_words(high_at, 0, high), load_words(high_at, 1, high + 4);
    ByteRun bytes;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const unsigned top = high[i] << (6 - at.high_shift) & 0xC0C0C0C0U;
      bytes.words[i] = ((low[i] >> at.low_shift << 2 & 0x3C3C3C3CU) | top) ^ 0x80808080U;
    }
    const char2 subscales = load<char2>(row + 192 * blocks, run);
    const float scale = __half2float(load<__half>(row + 208 * blocks, block)) / 4;
    bytes.scales[0] = scale * subscales.x, bytes.scales[1] = scale * subscales.y;
    return bytes;
  }
};

// A code at the top of a byte, with its first bit flipped and the bit after it set, is a multiple of its odd number.
template <int Bits>
struct Reader<LowBit<Bits>> : ByteReader<LowBit<Bits>> {
  __device__ static ByteRun unpack(const std::byte* row, int columns, int run) {
    constexpr unsigned each_byte = 0x01010101U, step = 0x80U >> Bits;
    ByteRun bytes;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int shift = run % 4 * Bits + LowBit<Bits>::place_of_unit(4 * half).shift;
      unsigned* words = bytes.words + 4 * half;
      load_words(row, run / 4 * Bits + half * (Bits - 1), words);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = (words[i] << (8 - Bits - shift) & (0x100 - 2 * step) * each_byte) ^ (0x80 | step) * each_byte;
      }
    }
    bytes.scales[0] = bytes.scales[1] = __half2float(load<__half>(row + columns / 8 * Bits, run / 4)) / step;
    return bytes;
  }
};

}  // namespace pi::detail::gpu
