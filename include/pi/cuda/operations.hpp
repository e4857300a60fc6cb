// The kernels' entry points, with plain structs for arguments. Each only enqueues; gpu::synchronize() reports their
// failures. Like driver.hpp, this is C++17.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pi/core/activation.hpp"
#include "pi/core/heads.hpp"
#include "pi/core/row.hpp"
#include "pi/cuda/driver.hpp"
#include "pi/quant/low_bit.hpp"
#include "pi/quant/q4_0.hpp"
#include "pi/quant/q6_k.hpp"
#include "pi/quant/q8_0.hpp"

namespace pi::detail::gpu {

template <class T>
struct Rows {
  T* data = nullptr;
  int rows = 0;
  int columns = 0;
  std::int64_t stride = 0;  // in Ts

  PI_PORTABLE T* operator[](int row) const { return data + row * stride; }
};

using Floats = Rows<float>;
using Lists = Rows<std::int32_t>;       // as in Selection; with no data, all neurons
using Weights = Rows<const std::byte>;  // `columns` counts values

// Weights

// On the GPU, a row holds each field of its blocks as one plane, so that a thread reads 16 aligned bytes at a time.
// A format with no layout of its own has one plane, of whole blocks.
struct Layout {
  struct Plane {
    int offset, size;  // in a block
  };

  int block_bytes;
  int count;
  Plane planes[4];
};

template <class Q>
inline constexpr Layout layout_of{sizeof(typename Q::Block), 1, {{0, sizeof(typename Q::Block)}}};
template <>
inline constexpr Layout layout_of<Q4_0>{18, 2, {{2, 16}, {0, 2}}};
template <>
inline constexpr Layout layout_of<Q8_0>{34, 2, {{2, 32}, {0, 2}}};
template <>
inline constexpr Layout layout_of<Q6_K>{210, 4, {{0, 128}, {128, 64}, {192, 16}, {208, 2}}};
template <int Bits>
inline constexpr Layout layout_of<LowBit<Bits>>{2 + 16 * Bits, 2, {{2, 16 * Bits}, {0, 2}}};

// The formats that are laid out in planes unpack to bytes, and are multiplied with 8-bit activations.
template <class Q>
inline constexpr bool takes_int8 = layout_of<Q>.count > 1;

// Row i of `to` becomes row order[i] of `from`, whose rows have `blocks` blocks each and no gaps between them.
Status gather_rows(const std::byte* from, const std::int32_t* order, int blocks, const Layout& layout,
                   Rows<std::byte> to, Stream stream);

// Products

// What becomes of a product's value v, in place of the output's value o.
enum class Finish : std::uint8_t {
  replace,   // v
  add,       // o + v
  activate,  // activation(v)
  gate,      // o * v, or o * activation(v) if that acts on both; the weights are not read where o is zero
};

struct Target {
  Weights weights;
  const float* bias = nullptr;
  Floats out;
  Finish finish = Finish::replace;
  Activation activation;
};

// Activations in 8 bits, with a scale for each 32.
struct Int8Rows {
  Rows<std::int8_t> values;
  Floats scales;
};

// Activations in F16, with a scale for each row so that none overflows. Rows are padded with zeros to 8 values.
struct HalfRows {
  Rows<Half> values;
  float* scales = nullptr;
};

struct RowProduct {
  static constexpr int most_targets = 3;

  Target targets[most_targets];
  int count = 0;
  Floats x;
  Int8Rows rounded;  // x, for a format that takes it so
  Lists selection;   // outputs that it leaves out are not written
};

void round_to_int8(Floats x, const Int8Rows& out, Stream stream);
void round_to_half(Floats x, const HalfRows& out, Stream stream);

// For a few tokens: a warp reads each row.
template <class Q>
void multiply_rows(const RowProduct& product, Stream stream);

// partials[token * splits + s] = one part of the sum of values[token][i] * weights[i] over the selected i.
template <class Q>
void accumulate_rows(Weights weights, Floats values, Lists selection, Floats partials, Stream stream);

// y[token] += its partials, in a fixed order.
void add_partials(Floats partials, Floats y, Stream stream);

// For many tokens, on the tensor cores: x * weights^T, or, by neuron, x * weights.
template <class Q>
void multiply_tiles(const Target& target, const HalfRows& x, bool by_neuron, Stream stream);

// Rows of activations

void rms_norm(Floats x, const float* gain, float epsilon, Floats out, Stream stream);
void standardize(Floats x, const float* mean, const float* scale, Floats out, Stream stream);
void activate(Floats x, Activation activation, Stream stream);
void pick_rows(Floats x, const std::int32_t* indices, Floats out, Stream stream);
void select(Floats scores, float threshold, const std::int32_t* indices, Lists out, Stream stream);
void clear_unselected(Floats values, Lists selection, Stream stream);

// Attention

struct Attention {
  Floats queries, out;
  const Row* rows = nullptr;
  Heads heads;
  KeyValues cache;
  bool to_source = false;  // whether a row attends to its `source` slots, and not its `visible` ones
  int splits = 1;          // of each row's slots
  Floats partials;         // [rows * heads * splits, head size + 2], if there are several splits
};

struct NewKeys {
  Floats queries, keys, values;  // there may be no queries
  const Row* rows = nullptr;
  Heads heads;
  KeyValues cache;
};

// Rotates the queries in place, and puts the rotated keys and the values in the rows' slots.
void rotate_and_store(const NewKeys& new_keys, Stream stream);

void attend(const Attention& attention, Stream stream);

// Hand-offs

// In mapped memory. It counts the hand-offs of one step.
struct Mailbox {
  alignas(64) std::int32_t posted = 0;  // by the GPU
  alignas(64) std::int32_t served = 0;  // by the CPU
  std::int32_t cancelled = 0;           // by either: nothing waits any more, and the step's result is void
};

// With no mailbox, nothing is posted or waited for.
struct Turn {
  Mailbox* mailbox = nullptr;
  int number = 0;  // from 1
  std::int64_t patience_ns = 0;
};

// Copies x and the selection to mapped memory, then posts the turn.
void send(Floats x, Lists selection, Floats host_x, Lists host_selection, const Turn& turn, Stream stream);

// Waits until the turn has been served, then copies or adds. Either side may be in mapped memory.
void receive(Floats from, Floats to, bool add, const Turn& turn, Stream stream);

}  // namespace pi::detail::gpu
