// An FFN's neurons on the CPU. This is where a model's cold part spends its time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>

#include "pi/cpu/product.hpp"

namespace pi::detail::inline PI_ISA {

// The neurons chosen for a token that are in [first, last).
inline std::span<const std::int32_t> chosen_between(const Selection<Cpu>& selection, int token, int first, int last) {
  const auto all = selection.row(token).subspan(1, *selection.data(token));
  return {std::ranges::lower_bound(all, first), std::ranges::lower_bound(all, last)};
}

class FeedForward {
 public:
  FeedForward(Workshop& workshop, const Neurons<Cpu>& neurons, const Tensor<Cpu>& x, Selection<Cpu> selection)
      : workshop_(workshop),
        neurons_(neurons),
        selection_(std::move(selection)),
        x_(x),
        values_(workshop.arena().tensor<Cpu>(x.rows(), neurons.count())) {
    x_.prepare_for(neurons.gate, workshop);
    x_.prepare_for(neurons.up, workshop);
  }

  // Returns the neurons' values.
  Tensor<Cpu> add_to(const Tensor<Cpu>& y) {
    if (x_.is_wide() && !is_scant()) {
      fire_panels();
      if (neurons_.down_by_neuron) multiply_transposed(workshop_, neurons_.down, values_, y);
    } else {
      fire_listed(y);
    }
    if (!neurons_.down_by_neuron)
      multiply(workshop_, std::array{Product<Cpu>{neurons_.down, nullptr, y, Write::add}}, values_);
    if (neurons_.output_bias != nullptr)
      y.matrix().rowwise() += Eigen::RowVectorXf::Map(neurons_.output_bias, y.columns());
    return values_;
  }

 private:
  // A short prompt of a sparse model chooses so few neurons that listing them still wins.
  bool is_scant() const {
    if (!selection_ || !neurons_.down_by_neuron || values_.rows() > 64) return false;
    return selection_.matrix().col(0).sum() < values_.rows() * neurons_.count() / 4;
  }

  // Many tokens choose nearly every neuron between them, so all are computed, and the selection is only a mask.
  void fire_panels() {
    workshop_.run_ranges(neurons_.count(), panel_rows, [&](int first, int count, Arena& scratch) {
      const auto gate = x_.project(neurons_.gate, first, count, scratch);
      const auto up = neurons_.up ? x_.project(neurons_.up, first, count, scratch) : Tensor<Cpu>();
      for (int token = 0; token < values_.rows(); ++token) {
        open_gates(gate.row(token), [&](std::size_t i) { return first + i; });
        if (up) apply_up(gate.row(token), up.row(token));
        const auto out = values_.row(token).subspan(first, count);
        if (selection_) {
          std::ranges::fill(out, 0.0F);
          for (const int i : chosen_between(selection_, token, first, first + count)) {
            out[i - first] = gate.row(token)[i - first];
          }
        } else {
          std::ranges::copy(gate.row(token), out.begin());
        }
      }
    });
  }

  // Each task takes an equal share of the first token's neurons, and has its own sums. Those are added in a fixed
  // order, so a run repeats bit for bit.
  void fire_listed(const Tensor<Cpu>& y) {
    const int tokens = values_.rows(), listed = selection_ ? *selection_.data() : neurons_.count();
    const int tasks = std::clamp(listed / 16, 1, workshop_.threads() * (neurons_.down_by_neuron ? 2 : 8));
    const auto sums = workshop_.arena().tensor<Cpu>(neurons_.down_by_neuron ? tasks * tokens : 0, y.columns());
    const auto boundary = [&](int index) {
      if (index == listed) return neurons_.count();
      return selection_ && index > 0 ? selection_.data()[1 + index] : index;
    };
    // Several tokens take turns on a few neurons, whose rows then come from memory once.
    const int step = tokens == 1 ? batch_rows : 32;
    workshop_.run(tasks, [&](int task, Arena& /*scratch*/) {
      if (neurons_.down_by_neuron) sums.matrix().middleRows(task * tokens, tokens).setZero();
      int index = listed * task / tasks;
      const int end = listed * (task + 1) / tasks;
      do {
        const int next = std::min(index + step, end), first = index == 0 ? 0 : boundary(index);
        for (int token = 0; token < tokens; ++token) {
          fire_between(token, first, boundary(next),
                       neurons_.down_by_neuron ? sums.data(task * tokens + token) : nullptr);
        }
        index = next;
      } while (index < end);
    });
    if (!neurons_.down_by_neuron) return;
    workshop_.run_ranges(y.columns(), std::max(256, 16384 / tasks / 16 * 16), [&](int first, int count, Arena&) {
      for (int task = 0; task < tasks; ++task) {
        y.matrix().middleCols(first, count) += sums.matrix().block(task * tokens, first, tokens, count);
      }
    });
  }

  void fire_between(int token, int first, int last, float* sum) const {
    std::fill(values_.data(token) + first, values_.data(token) + last, 0.0F);
    const auto chosen = selection_ ? chosen_between(selection_, token, first, last) : std::span<const std::int32_t>();
    const int total = selection_ ? static_cast<int>(chosen.size()) : last - first;
    std::array<std::int32_t, batch_rows> batch;
    for (int done = 0; done < total; done += batch_rows) {
      const auto part = std::span(batch).first(std::min(batch_rows, total - done));
      if (selection_) {
        std::ranges::copy(chosen.subspan(done, part.size()), part.begin());
      } else {
        std::iota(part.begin(), part.end(), first + done);
      }
      fire(token, part, sum);
    }
  }

  // neuron_at(i) is the neuron that values[i] belongs to.
  void open_gates(std::span<float> values, const auto& neuron_at) const {
    for (std::size_t i = 0; neurons_.gate_bias != nullptr && i < values.size(); ++i)
      values[i] += neurons_.gate_bias[neuron_at(i)];
    activate(values, neurons_.activation);
    for (std::size_t i = 0; neurons_.floors != nullptr && i < values.size(); ++i) {
      values[i] = std::abs(values[i]) < neurons_.floors[neuron_at(i)] ? 0 : values[i];
    }
  }

  void apply_up(std::span<float> values, std::span<float> up) const {
    if (neurons_.activation.on_both) activate(up, neurons_.activation);
    as_array(values) *= as_array(up);
  }

  static void drop_zeros(std::span<std::int32_t>& listed, std::span<float>& values) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < listed.size(); ++i) {
      listed[kept] = listed[i];
      values[kept] = values[i];
      kept += values[i] != 0 ? 1 : 0;
    }
    listed = listed.first(kept);
    values = values.first(kept);
  }

  // Gate first: a neuron that has given zero needs no further row.
  void fire(int token, std::span<std::int32_t> listed, float* sum) const {
    std::array<float, batch_rows> storage, up;
    std::span<float> values = std::span(storage).first(listed.size());
    x_.dot(neurons_.gate, RowBatch(neurons_.gate, listed).list(), token, values.data());
    open_gates(values, [&](std::size_t i) { return listed[i]; });
    drop_zeros(listed, values);
    if (neurons_.up) {
      x_.dot(neurons_.up, RowBatch(neurons_.up, listed).list(), token, up.data());
      apply_up(values, std::span(up).first(values.size()));
      if (neurons_.activation.on_both) drop_zeros(listed, values);
    }
    for (std::size_t i = 0; i < listed.size(); ++i) values_.data(token)[listed[i]] = values[i];
    const Matrix<Cpu>& down = neurons_.down;
    if (sum != nullptr) down.kernels->accumulate(RowBatch(down, listed).list(), values.data(), down.columns, sum);
  }

  Workshop& workshop_;
  const Neurons<Cpu>& neurons_;
  Selection<Cpu> selection_;
  Operand x_;
  Tensor<Cpu> values_;  // [tokens, neurons]
};

}  // namespace pi::detail::inline PI_ISA
