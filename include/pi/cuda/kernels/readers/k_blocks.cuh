// Readers of the K formats. A run's bits lie at one shift in 32 consecutive bytes, which it shares with other runs.
#pragma once

#include "pi/cuda/kernels/readers/reader.cuh"

namespace pi::detail::gpu {

struct Bitfield {
  Words first, second;

  // The `index`-th 32 bytes of a plane.
  __device__ static Bitfield at(const std::byte* plane, int index) {
    return {load_words(plane, 2 * index), load_words(plane, 2 * index + 1)};
  }

  // Puts `Bits` bits of each byte, from `shift` on, at `Place` in each code.
  template <int Bits, int Place = 0>
  __device__ void add_to(unsigned (&words)[8], int shift) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const unsigned word = i < 4 ? first[i % 4] : second[i % 4];
      words[i] |= __funnelshift_r(word, word, shift - Place) & (((1U << Bits) - 1) << Place) * each_byte;
    }
  }
};

// A run's terms from a RunScales, and no codes yet.
__device__ inline Codes<1> scaled_run(const Words& scales, int run) {
  const int shift = (run & 3) * 8;
  const unsigned scale = scales[1] >> shift, offset = scales[2] >> shift, late = scales[3] >> shift;
  const bool early = (run & 4) == 0;
  const float2 both = __half22float2(bits_as<__half2>(scales[0]));
  return {{},
          {both.x * static_cast<float>(early ? scale & 63 : (late & 15) | (scale >> 2 & 48))},
          {-both.y * static_cast<float>(early ? offset & 63 : (late >> 4 & 15) | (offset >> 2 & 48))}};
}

template <>
struct Reader<Q4_K> {
  struct Raw {
    Bitfield low;
    Words scales;
  };

  __device__ static Raw fetch(const std::byte* row, int columns, int run) {
    return {Bitfield::at(row, run >> 1), load_words(plane<Q4_K, 1>(row, columns), run >> 3)};
  }

  __device__ static Codes<1> unpack(const Raw& raw, int run) {
    Codes<1> codes = scaled_run(raw.scales, run);
    raw.low.add_to<4>(codes.words, (run & 1) * 4);
    return codes;
  }
};

template <>
struct Reader<Q5_K> {
  struct Raw {
    Bitfield low, high;
    Words scales;
  };

  __device__ static Raw fetch(const std::byte* row, int columns, int run) {
    return {Bitfield::at(row, run >> 1), Bitfield::at(plane<Q5_K, 1>(row, columns), run >> 3),
            load_words(plane<Q5_K, 2>(row, columns), run >> 3)};
  }

  __device__ static Codes<1> unpack(const Raw& raw, int run) {
    Codes<1> codes = scaled_run(raw.scales, run);
    raw.low.add_to<4>(codes.words, (run & 1) * 4);
    raw.high.add_to<1, 4>(codes.words, run & 7);
    return codes;
  }
};

template <>
struct Reader<Q6_K> {
  struct Raw {
    Bitfield low, high;
    char2 subscales;
    __half scale;
  };

  __device__ static Raw fetch(const std::byte* row, int columns, int run) {
    return {Bitfield::at(row, (run >> 2) * 2 + (run & 1)), Bitfield::at(plane<Q6_K, 1>(row, columns), run >> 2),
            load<char2>(plane<Q6_K, 2>(row, columns), run), load<__half>(plane<Q6_K, 3>(row, columns), run >> 3)};
  }

  __device__ static Codes<2> unpack(const Raw& raw, int run) {
    const float first = __half2float(raw.scale) * raw.subscales.x, second = __half2float(raw.scale) * raw.subscales.y;
    Codes<2> codes{{}, {first, second}, {-32 * first, -32 * second}};
    raw.low.add_to<4>(codes.words, (run & 2) * 2);
    raw.high.add_to<2, 4>(codes.words, (run & 3) * 2);
    return codes;
  }
};

template <>
struct Reader<Q2_K> {
  struct Raw {
    Bitfield low;
    uchar2 factors;
    __half2 terms;
  };

  __device__ static Raw fetch(const std::byte* row, int columns, int run) {
    return {Bitfield::at(row, run >> 2), load<uchar2>(plane<Q2_K, 1>(row, columns), run),
            load<__half2>(plane<Q2_K, 2>(row, columns), run >> 3)};
  }

  __device__ static Codes<2> unpack(const Raw& raw, int run) {
    const float scale = __low2float(raw.terms), offset = -__high2float(raw.terms);
    Codes<2> codes{{},
                   {scale * (raw.factors.x & 15), scale * (raw.factors.y & 15)},
                   {offset * (raw.factors.x >> 4), offset * (raw.factors.y >> 4)}};
    raw.low.add_to<2>(codes.words, (run & 3) * 2);
    return codes;
  }
};

template <>
struct Reader<Q3_K> {
  struct Raw {
    Bitfield low, high;
    uchar2 subscales_low, subscales_high;
    __half scale;
  };

  __device__ static Raw fetch(const std::byte* row, int columns, int run) {
    const std::byte* subscales = plane<Q3_K, 2>(row, columns) + 12 * (run >> 3);
    return {Bitfield::at(row, run >> 2), Bitfield::at(plane<Q3_K, 1>(row, columns), run >> 3),
            load<uchar2>(subscales, run & 3), load<uchar2>(subscales + 8, run & 1),
            load<__half>(plane<Q3_K, 3>(row, columns), run >> 3)};
  }

  __device__ static Codes<2> unpack(const Raw& raw, int run) {
    const auto scale = [&](int low, int high) {
      return __half2float(raw.scale) *
             static_cast<float>(((low >> (run & 4) & 15) | (high >> (run & 6) & 3) << 4) - 32);
    };
    const float first = scale(raw.subscales_low.x, raw.subscales_high.x),
                second = scale(raw.subscales_low.y, raw.subscales_high.y);
    Codes<2> codes{{}, {first, second}, {-4 * first, -4 * second}};
    raw.low.add_to<2>(codes.words, (run & 3) * 2);
    raw.high.add_to<1, 2>(codes.words, run & 7);
    return codes;
  }
};

}  // namespace pi::detail::gpu
