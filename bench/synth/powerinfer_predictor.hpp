// A predictor in the form that PowerInfer's files have: two matrices with a ReLU between them and no biases, which read
// the residual before its norm and mask every neuron.
#pragma once

#include <span>

#include "pi/prepare/fitting/linear.hpp"
#include "pi/prepare/fitting/recall.hpp"
#include "synth/drawing.hpp"

namespace pi::synth {

// It is a low-rank predictor whose ReLU is held open. The constant channels give the first matrix its biases, and
// hidden units that are always 1 give the second its own. `size` is the residual's root mean square.
inline void write_powerinfer_predictor(const detail::Layer& layer, float size, std::span<const std::int32_t> order,
                                       const detail::RecallTarget& target, const Sheet& first, const Sheet& second) {
  using detail::Vector;
  const int rank = first.rows - constant_channels, width = layer.width();
  FittedPredictor linear = detail::fit_low_rank(layer, detail::factorise(layer, rank), rank);
  detail::set_recall(layer, linear, order, target);
  const auto decoded = [&](const PackedMatrix& matrix, int row) {
    const Matrix<Cpu> bound = layer.algebra().bind(matrix);
    Vector values(matrix.columns);
    bound.kernels->decode(detail::row_address(bound, row), 0, matrix.columns, values.data());
    return values;
  };

  constexpr float open = 4;  // no hidden value has a deviation above 1
  for (int row = 0; row < rank; ++row) {
    Vector weights = decoded(linear.hidden, row) * detail::as_vector(linear.scale);
    weights.head(constant_channels).setZero();
    const float bias = open - (weights * detail::as_vector(linear.mean)).sum();
    weights /= size;
    encode(first.format, {weights.data(), static_cast<std::size_t>(width)}, first[row]);
    set_constants(first, row, bias / constant_channels);
  }
  for (int row = rank; row < first.rows; ++row) set_constants(first, row, 1.0F / constant_channels);

  const auto hot = static_cast<std::size_t>(target.hot_share * static_cast<double>(order.size()));
  for (std::size_t at = 0; at < order.size(); ++at) {
    const int neuron = order[at];
    Vector weights(first.rows);
    weights.head(rank) = decoded(linear.rows, neuron);
    const float bias = linear.bias[neuron] - linear.point.threshold - open * weights.head(rank).sum();
    weights.tail(constant_channels) = (bias + (at < hot ? 10.0F : 0.0F)) / constant_channels;  // hot ones always pass
    encode(second.format, {weights.data(), static_cast<std::size_t>(first.rows)}, second[neuron]);
  }
}

}  // namespace pi::synth
