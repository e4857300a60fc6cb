// The computation that all of pi's own predictors share: the input is centred and scaled, may pass through a narrow
// hidden layer, and then meets one row of weights for each neuron.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "pi/cpu/queue.hpp"

namespace pi::inline PI_ISA {

enum class PredictorKind : std::uint8_t {
  none,
  one_bit,   // a copy of the FFN's first matrix, in Q1
  two_bit,   // the same, in Q2
  low_rank,  // a quantised factorisation of it
  mlp,       // two trained layers, with a ReLU between them
  floors,    // for activations with no zeros: a cold neuron whose gate gives less than its floor reads no other row
};

inline constexpr std::array<std::string_view, 6> predictor_names{"none", "1-bit", "2-bit", "low-rank", "mlp", "floors"};

inline std::string_view to_string(PredictorKind kind) { return predictor_names[static_cast<int>(kind)]; }

inline std::optional<PredictorKind> predictor_named(std::string_view name) {
  const auto* found = std::ranges::find(predictor_names, name);
  if (found == predictor_names.end()) return std::nullopt;
  return static_cast<PredictorKind>(found - predictor_names.begin());
}

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

using FactorQuant = QuantSet<Q8_0, Q4_0, F16>;

inline Format copy_format(PredictorKind kind) { return kind == PredictorKind::one_bit ? format_of<Q1> : format_of<Q2>; }

template <Device D>
struct Scorer {
  const float* mean = nullptr;   // [width]
  const float* scale = nullptr;  // [width]
  Matrix<D> hidden;              // empty for a copy
  const float* hidden_bias = nullptr;
  bool rectified = false;
  Matrix<D> rows;
  const float* bias = nullptr;

  Tensor<D> operator()(typename D::Queue& queue, const Tensor<D>& x) const {
    Tensor<D> input = queue.standardize(x, mean, scale, hidden ? hidden.columns : rows.columns);
    if (hidden) input = product(queue, input, hidden, hidden_bias);
    if (rectified) queue.activate(input, {Activation::Kind::relu});
    return product(queue, input, rows, bias);
  }

 private:
  static Tensor<D> product(typename D::Queue& queue, const Tensor<D>& x, const Matrix<D>& matrix, const float* bias) {
    const std::array products{Product<D>{matrix, bias, queue.tensor(x.rows(), matrix.rows)}};
    queue.multiply(products, x);
    return products[0].out;
  }
};

}  // namespace pi::detail::inline PI_ISA
