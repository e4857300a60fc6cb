// The picks that the CPU computes in a pass, sorted by expert. Each expert is read once, for all the rows that picked
// it, and the threads share all of them at once. Only the definitions in expert_products.hpp use this.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "pi/core/slices.hpp"
#include "pi/cpu/host_experts.hpp"
#include "pi/cpu/product.hpp"

#if PI_DEFINES

namespace pi::detail::inline PI_ISA {

// Writes the indices, counted from `first`, of the values that are not zero, and returns how many there are.
inline int list_nonzero(std::span<const float> values, int first, std::int32_t* out) {
  int count = 0;
  for (const float value : values) {
    out[count] = first++;
    count += value != 0 ? 1 : 0;
  }
  return count;
}

// Its tensors have a row for each pick, group after group.
class ExpertBatch {
 public:
  struct Place {
    int group, token, pick;
  };

  ExpertBatch(CpuContext& context, const ExpertWork& work) : context_(context), work_(work) {
    const int picks = work.routing.columns();
    for (int group = 0; group < std::ssize(work.groups); ++group) {
      starts_.push_back(size());
      for (const int pick : work.groups[group].picks) rows_.push_back({group, pick / picks, pick % picks});
    }
  }

  const Matrix<Cpu>& weights(int group, int matrix) const { return experts().matrices[expert_of(group)][matrix]; }
  const HostExperts& experts() const { return work_.experts; }
  const ExpertWork& work() const { return work_; }
  CpuContext& context() const { return context_; }
  int groups() const { return static_cast<int>(starts_.size()); }
  int expert_of(int group) const { return work_.groups[group].expert; }
  int first_row(int group) const { return starts_[group]; }
  const Place& place(int row) const { return rows_[row]; }
  int size() const { return static_cast<int>(rows_.size()); }

  Tensor<Cpu> tensor(int columns) const { return context_.arena().tensor<Cpu>(size(), columns); }
  template <class T>
  Tensor<Cpu, T> rows_of(const Tensor<Cpu, T>& all, int group) const {
    return all.slice_rows(starts_[group], static_cast<int>(work_.groups[group].picks.size()));
  }

  // Of one of the experts' matrices; null if it has none.
  const float* bias_of(int group, int matrix) const {
    const int outputs = matrix == down_matrix ? experts().width() : experts().neurons();
    return advanced(experts().biases[matrix], expert_of(group) * outputs);
  }

  // Of the rows of weights like these, for the statistics.
  void count_rows(const Matrix<Cpu>& like, std::int64_t all, std::int64_t read) const {
    if (work_.routing.rows() > short_pass_rows) return;
    experts().traffic->all += all * like.stride;
    experts().traffic->read += read * like.stride;
  }

  // Each group's rows, ready for matrices like these. fill(row) is called for each first.
  std::vector<Operand> operands(const Tensor<Cpu>& all, std::initializer_list<Matrix<Cpu>> matrices,
                                const auto& fill) const {
    std::vector<Operand> each;
    each.reserve(starts_.size());
    for (int group = 0; group < groups(); ++group) {
      each.emplace_back(rows_of(all, group));
      for (const Matrix<Cpu>& matrix : matrices) each.back().reserve_for(matrix, context_.arena());
    }
    context_.for_each_row(all.rows(), [&](int row) {
      fill(row);
      each[rows_[row].group].round(row - starts_[rows_[row].group]);
    });
    return each;
  }

  std::vector<Operand> gather(const Tensor<Cpu>& x) const {
    if (x.rows() == 1) {
      Operand only(x);
      for (const int matrix : {gate_matrix, up_matrix}) only.prepare_for(weights(0, matrix), context_);
      return {starts_.size(), only};
    }
    const Tensor<Cpu> all = tensor(x.columns());
    return operands(all, {weights(0, gate_matrix), weights(0, up_matrix)},
                    [&](int row) { std::ranges::copy(x.row(rows_[row].token), all.data(row)); });
  }

  // Calls work(group, first, count, scratch) for pieces of every group's matrix, from the row `begin` on.
  void for_each_task(std::span<const Operand> inputs, int matrix, int begin, const auto& work) const {
    const Matrix<Cpu>& like = weights(0, matrix);
    const bool wide = std::ranges::any_of(inputs, &Operand::is_wide);
    const TaskSizes sizes = wide ? TaskSizes{panel_rows, panel_rows} : inputs[0].task_sizes(like);
    context_.run_guided(
        groups(), [&](int /*group*/) { return like.rows - begin; }, sizes,
        [&](int group, int first, int count, Arena& scratch) { work(group, begin + first, count, scratch); });
  }

  Tensor<Cpu> product(std::span<const Operand> inputs, int group, int matrix, int first, int count,
                      Arena& scratch) const {
    Tensor<Cpu> out = inputs[group].project(weights(group, matrix), first, count, scratch);
    if (const float* bias = bias_of(group, matrix))
      out.matrix().rowwise() += Eigen::RowVectorXf::Map(bias + first, count);
    return out;
  }

 private:
  CpuContext& context_;
  const ExpertWork& work_;
  std::vector<int> starts_;  // each group's first row
  std::vector<Place> rows_;
};

}  // namespace pi::detail::inline PI_ISA

#endif
