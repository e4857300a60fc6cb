// The values of experts' neurons, on the CPU. Only the definitions in expert_products.hpp use this.
//
// A few tokens read only the rows that they need: with a ReLU, no up row behind a gate that gave zero, and with a
// predictor, no row of a neuron that it left out. Many tokens read every row, and get the same bits.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "pi/cpu/expert_batch.hpp"

#if PI_DEFINES

namespace pi::detail::inline PI_ISA {

class ExpertNeurons {
 public:
  ExpertNeurons(const ExpertBatch& batch, const Tensor<Cpu>& x)
      : batch_(batch), experts_(batch.experts()), inputs_(batch.gather(x)) {
    if (batch.work().predicts && experts_.predictor.rows) standardised_ = standardise(x);
  }

  // [picks, neurons]
  Tensor<Cpu> values() {
    Tensor<Cpu> all = batch_.tensor(experts_.neurons());
    batch_.for_each_task(inputs_, up_matrix, 0, [&](int group, int first, int count, Arena& scratch) {
      write(fire(group, first, count, scratch), batch_.rows_of(all, group).slice_columns(first, count), Write::replace);
    });
    const std::int64_t rows = all.matrix().size();
    for (int matrix = experts_.first_matrix(); matrix <= up_matrix; ++matrix)
      batch_.count_rows(batch_.weights(0, matrix), rows, rows - skipped_[matrix]);
    if (!standardised_.empty()) batch_.count_rows(experts_.predictor.rows, 0, rows);
    return all;
  }

 private:
  std::vector<Operand> standardise(const Tensor<Cpu>& x) const {
    const ExpertPredictor& predictor = experts_.predictor;
    const Tensor<Cpu> all = batch_.tensor(predictor.rows.columns);
    return batch_.operands(all, {predictor.rows}, [&](int row) {
      const auto own = [&](const float* vectors) {
        return Eigen::ArrayXf::Map(vectors + batch_.expert_of(batch_.place(row).group) * x.columns(), x.columns());
      };
      as_array(all.row(row).first(x.columns())) =
          (as_array(x.row(batch_.place(row).token)) - own(predictor.mean)) * own(predictor.scale);
      std::ranges::fill(all.row(row).subspan(x.columns()), 0.0F);
    });
  }

  // The values of some of one expert's neurons, for each of its tokens.
  Tensor<Cpu> fire(int group, int first, int count, Arena& scratch) {
    const bool gated = experts_.first_matrix() == gate_matrix;
    Tensor<Cpu> own = standardised_.empty()
                          ? batch_.product(inputs_, group, experts_.first_matrix(), first, count, scratch)
                          : predicted_products(group, first, count, scratch);
    if (gated && !experts_.activation.is_sparse()) {
      const Tensor<Cpu> up = batch_.product(inputs_, group, up_matrix, first, count, scratch);
      for (int token = 0; token < own.rows(); ++token) combine(own.row(token), up.row(token));
      return own;
    }
    for (int token = 0; token < own.rows(); ++token) activate(own.row(token), experts_.activation.activation);
    if (gated) multiply_nonzero(own, group, up_matrix, first, scratch);
    return own;
  }

  // With the first matrix; zero for the neurons that are left out. A score that is not finite leaves none out.
  Tensor<Cpu> predicted_products(int group, int first, int count, Arena& scratch) {
    const ExpertPredictor& predictor = experts_.predictor;
    const int first_row = batch_.expert_of(group) * experts_.neurons() + first;
    Tensor<Cpu> chosen = standardised_[group].project(predictor.rows, first_row, count, scratch);
    for (int token = 0; token < chosen.rows(); ++token) {
      for (const float* bias = predictor.bias + first_row; float& value : chosen.row(token)) {
        const float score = value + *bias++;
        value = score < predictor.threshold && std::isfinite(score) ? 0 : 1;
      }
    }
    multiply_nonzero(chosen, group, experts_.first_matrix(), first, scratch);
    return chosen;
  }

  // Multiplies the values of the neurons from `first` on by their products with a matrix.
  void multiply_nonzero(const Tensor<Cpu>& values, int group, int matrix, int first, Arena& scratch) {
    const Activation& activation = experts_.activation.activation;
    const bool activates = activation.on_both && matrix != experts_.first_matrix();
    if (inputs_[group].is_wide()) {
      const Tensor<Cpu> products = batch_.product(inputs_, group, matrix, first, values.columns(), scratch);
      for (int token = 0; token < values.rows(); ++token) {
        if (activates) activate(products.row(token), activation);
        as_array(values.row(token)) *= as_array(products.row(token));
      }
      return;
    }
    const Matrix<Cpu>& weights = batch_.weights(group, matrix);
    const float* bias = batch_.bias_of(group, matrix);
    std::array<std::int32_t, batch_rows> listed;
    std::array<float, batch_rows> products;
    for (int token = 0; token < values.rows(); ++token) {
      const int count = list_nonzero(values.row(token), first, listed.data());
      inputs_[group].dot(weights, RowBatch(weights, std::span(listed).first(count)).list(), token, products.data());
      for (int i = 0; bias != nullptr && i < count; ++i) products[i] += bias[listed[i]];
      if (activates) activate(std::span(products).first(count), activation);
      for (int i = 0; i < count; ++i) values.data(token)[listed[i] - first] *= products[i];
      skipped_[matrix] += values.columns() - count;
    }
  }

  // ExpertActivation, into `gate`.
  void combine(std::span<float> gate, std::span<float> up) const {
    const auto& [activation, limit] = experts_.activation;
    if (limit == 0) {
      activate(gate, activation);
      if (activation.on_both) activate(up, activation);
    } else {
      const auto capped = [most = Batch(limit)](Batch x) { return xsimd::select(x > most, most, x); };
      transform_batches(gate, [&](Batch x) {
        return capped(x) / (Batch(1) + xsimd::exp(capped(x) * -ExpertActivation::clamped_slope));
      });
      transform_batches(up, [&](Batch x) { return Batch(1) - capped(-capped(x)); });
    }
    as_array(gate) *= as_array(up);
  }

  const ExpertBatch& batch_;
  const HostExperts& experts_;
  std::vector<Operand> inputs_, standardised_;          // by group; the second only for a predictor
  std::array<std::atomic<std::int64_t>, 2> skipped_{};  // rows of the gate and up matrices
};

}  // namespace pi::detail::inline PI_ISA

#endif
