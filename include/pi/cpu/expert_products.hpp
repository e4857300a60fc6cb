// Experts on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "pi/cpu/context.hpp"
#include "pi/cpu/host_experts.hpp"

namespace pi::detail::inline PI_ISA {

// y += their weighted outputs. A row's are added in the order of its picks.
void add_experts(CpuContext& context, const ExpertWork& work, const Tensor<Cpu>& x, const Tensor<Cpu>& y);

// Only the products with their gate and up matrices, from a row of those on, and with no bias. A row of `out` has the
// two for its first pick, then for its second, and so on.
void project_experts(CpuContext& context, const ExpertWork& work, const Tensor<Cpu>& x, int first_row,
                     const Tensor<Cpu>& out);

}  // namespace pi::detail::inline PI_ISA

#if PI_DEFINES

#include "pi/cpu/expert_neurons.hpp"
#include "pi/cpu/row_sums.hpp"

namespace pi::detail::inline PI_ISA {

// For down matrices with a column for each neuron.
inline void multiply_down(const ExpertBatch& batch, const Tensor<Cpu>& values, const Tensor<Cpu>& outputs) {
  const std::vector<Operand> inputs = batch.operands(values, {batch.weights(0, down_matrix)}, [](int /*row*/) {});
  batch.for_each_task(inputs, down_matrix, 0, [&](int group, int first, int count, Arena& scratch) {
    write(batch.product(inputs, group, down_matrix, first, count, scratch),
          batch.rows_of(outputs, group).slice_columns(first, count), Write::replace);
  });
  batch.count_rows(batch.weights(0, down_matrix), outputs.matrix().size(), outputs.matrix().size());
}

// For those with a row, which is read only if its neuron fires. But where many tokens fire many neurons, decoding each
// row once beats skipping.
inline void sum_down_rows(const ExpertBatch& batch, const Tensor<Cpu>& values, const Tensor<Cpu>& outputs) {
  CpuContext& context = batch.context();
  const Selection<Cpu> firing = context.arena().tensor<Cpu, std::int32_t>(values.rows(), 1 + values.columns());
  context.for_each_row(values.rows(), [&](int row) {
    *firing.data(row) = list_nonzero(values.row(row), 0, firing.data(row) + 1);
    const float* bias = batch.bias_of(batch.place(row).group, down_matrix);
    if (bias != nullptr) std::copy_n(bias, outputs.columns(), outputs.data(row));
    if (bias == nullptr) std::ranges::fill(outputs.row(row), 0.0F);
  });
  for (int group = 0; group < batch.groups(); ++group) {
    const Tensor<Cpu> own = batch.rows_of(values, group), out = batch.rows_of(outputs, group);
    const Selection<Cpu> listed = batch.rows_of(firing, group);
    const std::int64_t all = own.matrix().size(), fired = listed.matrix().col(0).sum();
    const RowSums sums(context, batch.weights(group, down_matrix), own);
    own.rows() > small_batch_tokens&& fired > all / 4 ? sums.write_dense(out, Write::add)
                                                      : sums.write_sparse(out, listed, Write::add);
    batch.count_rows(batch.weights(group, down_matrix), all, fired);
  }
}

PI_FUNC void add_experts(CpuContext& context, const ExpertWork& work, const Tensor<Cpu>& x, const Tensor<Cpu>& y) {
  if (work.groups.empty()) return;
  const ExpertBatch batch(context, work);
  const Tensor<Cpu> values = ExpertNeurons(batch, x).values(), outputs = batch.tensor(work.experts.width());
  (work.experts.down_by_neuron ? sum_down_rows : multiply_down)(batch, values, outputs);
  const int picks = work.routing.columns();
  std::vector<int> row_of(static_cast<std::size_t>(y.rows()) * picks, -1);
  for (int row = 0; row < batch.size(); ++row) row_of[batch.place(row).token * picks + batch.place(row).pick] = row;
  context.for_each_row(y.rows(), [&](int token) {
    for (int pick = 0; pick < picks; ++pick) {
      if (const int row = row_of[token * picks + pick]; row >= 0)
        as_array(y.row(token)) += work.routing.data(token)[pick].weight * as_array(outputs.row(row));
    }
  });
}

PI_FUNC void project_experts(CpuContext& context, const ExpertWork& work, const Tensor<Cpu>& x, int first_row,
                             const Tensor<Cpu>& out) {
  const int neurons = work.experts.neurons();
  if (work.groups.empty() || first_row >= neurons) return;
  const ExpertBatch batch(context, work);
  const std::vector<Operand> inputs = batch.gather(x);
  batch.for_each_task(inputs, up_matrix, first_row, [&](int group, int first, int count, Arena& scratch) {
    for (int matrix = work.experts.first_matrix(); matrix <= up_matrix; ++matrix) {
      const Tensor<Cpu> products = inputs[group].project(batch.weights(group, matrix), first, count, scratch);
      for (int i = 0; i < products.rows(); ++i) {
        const ExpertBatch::Place& place = batch.place(batch.first_row(group) + i);
        std::ranges::copy(products.row(i), out.data(place.token) + (2 * place.pick + matrix) * neurons + first);
      }
    }
  });
  const std::int64_t rows = std::int64_t{batch.size()} * (neurons - first_row);
  for (int matrix = work.experts.first_matrix(); matrix <= up_matrix; ++matrix)
    batch.count_rows(batch.weights(0, matrix), rows, rows);
}

}  // namespace pi::detail::inline PI_ISA

#endif
