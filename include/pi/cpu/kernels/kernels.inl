// The kernels, written once. Each instruction set includes this in its own namespace, after its vocabulary: a target
// attribute cannot be a template parameter.

// clang-format off: each builds on those before it
#include "pi/cpu/kernels/readers.inl"
#include "pi/cpu/kernels/int8.inl"
#include "pi/cpu/kernels/lanes.inl"
#include "pi/cpu/kernels/rows.inl"
#include "pi/cpu/kernels/staged.inl"
#include "pi/cpu/kernels/abreast_int8.inl"
#include "pi/cpu/kernels/abreast_floats.inl"
#include "pi/cpu/kernels/panels.inl"
// clang-format on

template <class Q>
concept Tuned = HasRuns<Q> || Readable<Q>;

template <Tuned Q>
inline constexpr RowKernels kernels = [] {
  RowKernels table{format_of<Q>, {quantize, to_half, transpose, multiply_add, line_up, line_up}};
  if constexpr (HasRuns<Q>) {
    table.decode = decode<Q>;
    table.dot = dot<Q>;
    table.accumulate = accumulate<Q>;
  } else {
    table.decode = staged<Q, decode_staged>;
    table.dot = staged<Q, dot_staged>;
    if constexpr (Q::block_size == 256) {
      table.accumulate = accumulate_in_lanes<Q>;
    } else {
      table.accumulate = staged<Q, accumulate_staged>;
    }
  }
  if constexpr (Readable<Q>) {
    using R = Reader<Q>;
    table.dot_int8 = dot_int8<Q>;
    table.panel_int8 = staged<Q, panel_int8<ByteSum<R::top, 8 / R::parts>, R::parts>>;
    table.abreast = abreast_int8<Q>;
  } else {
    table.abreast = abreast_floats<Q>;
  }
  return table;
}();
