// Writes or adds values * matrix to y, where the matrix has a row for each neuron: an FFN's last step, in the layout
// that lets it skip.
//
// A token's sum is taken in one order, whatever its pass: the rows are divided into a few parts, each part is summed
// from its first row to its last, and the parts are added in turn. Skipping a row whose value is zero changes no bit.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "pi/cpu/product.hpp"

namespace pi::detail::inline PI_ISA {

// The neurons chosen for a token that are in [first, last).
inline std::span<const std::int32_t> chosen_between(const Selection<Cpu>& selection, int token, int first, int last) {
  const auto all = selection.row(token).subspan(1, *selection.data(token));
  return {std::ranges::lower_bound(all, first), std::ranges::lower_bound(all, last)};
}

class RowSums {
 public:
  // Threads divide the columns, as far as a piece of a row is still worth its fetch, and then the rows. Few sums have
  // to pass between cores that way.
  RowSums(CpuContext& context, const Matrix<Cpu>& matrix, const Tensor<Cpu>& values);

  // Reads only the rows whose value is not zero. They are all in the selection, if there is one.
  void write_sparse(const Tensor<Cpu>& y, const Selection<Cpu>& selection, Write mode) const;

  // Decodes each row once, for many tokens.
  void write_dense(const Tensor<Cpu>& y, Write mode) const;

 private:
  // Collects a token's rows, so that one call to the kernel has many to prefetch.
  class Terms {
   public:
    Terms(const RowKernels& kernels, int columns) : kernels_(kernels), columns_(columns) {}

    void add(const std::byte* row, float value, float* sums) {
      rows_[count_] = row;
      values_[count_] = value;
      count_ += value != 0 ? 1 : 0;
      if (count_ == rows_.size()) flush(sums);
    }

    void flush(float* sums) {
      kernels_.accumulate({rows_.data(), count_}, values_.data(), columns_, sums);
      count_ = 0;
    }

   private:
    const RowKernels& kernels_;
    int columns_;
    std::array<const std::byte*, batch_rows> rows_;
    std::array<float, batch_rows> values_;
    std::size_t count_ = 0;
  };

  const Format& format() const { return matrix_.kernels->format; }

  // Calls work(first, last) for a part's rows, in order, and at most `step` at a time. Hotter neurons come first, so
  // the parts take stripes in turn, forwards and then backwards, which gives each about as many firings.
  void for_each_range(int part, int step, const auto& work) const {
    constexpr int rounds = 8;
    const int stripe = round_up(divide_up(matrix_.rows, rounds * parts_), panel_rows);
    for (int round = 0; round < rounds; ++round) {
      const int begin = stripe * (round * parts_ + (round % 2 == 0 ? part : parts_ - 1 - part));
      const int end = std::min(begin + stripe, matrix_.rows);
      for (int first = begin; first < end; first += step) work(first, std::min(first + step, end));
    }
  }

  // Several tokens take turns on a few rows, which then come from memory once.
  void add_sparse_part(int part, int column, const Tensor<Cpu>& sums, const Selection<Cpu>& selection) const;

  void decode_panel(int first, int last, int column, const Tensor<Cpu>& panel) const;

  CpuContext& context_;
  const Matrix<Cpu>& matrix_;
  const Tensor<Cpu>& values_;  // [tokens, rows]
  int span_columns_, parts_;
};

}  // namespace pi::detail::inline PI_ISA

#if PI_DEFINES

namespace pi::detail::inline PI_ISA {

PI_FUNC RowSums::RowSums(CpuContext& context, const Matrix<Cpu>& matrix, const Tensor<Cpu>& values)
    : context_(context), matrix_(matrix), values_(values) {
  constexpr Bytes least_piece = 1024;
  const int threads = context.threads();
  int spans = static_cast<int>(std::clamp<Bytes>(format().bytes(matrix.columns) / least_piece, 1, threads));
  while (threads % spans != 0) --spans;
  span_columns_ = round_up(divide_up(matrix.columns, spans), 256);
  parts_ = std::clamp(matrix.rows / 128, 1, threads / spans);
}

PI_FUNC void RowSums::write_sparse(const Tensor<Cpu>& y, const Selection<Cpu>& selection, Write mode) const {
  const int tokens = values_.rows(), spans = divide_up(y.columns(), span_columns_);
  const auto others = context_.arena().tensor<Cpu>((parts_ - 1) * tokens, y.columns());
  context_.run(parts_ * spans, [&](int task, Arena& /*scratch*/) {
    const int part = task / spans, column = task % spans * span_columns_;
    const auto sums = (part == 0 ? y : others.slice_rows((part - 1) * tokens, tokens))
                          .slice_columns(column, std::min(span_columns_, y.columns() - column));
    if (part > 0 || mode == Write::replace) sums.matrix().setZero();
    add_sparse_part(part, column, sums, selection);
  });
  if (parts_ == 1) return;
  context_.run_ranges(y.columns(), 512, [&](int first, int count, Arena& /*scratch*/) {
    for (int part = 1; part < parts_; ++part)
      y.matrix().middleCols(first, count) += others.matrix().block((part - 1) * tokens, first, tokens, count);
  });
}

PI_FUNC void RowSums::write_dense(const Tensor<Cpu>& y, Write mode) const {
  const int width = std::clamp(matrix_.columns / context_.threads() / 32 * 32, 32, 128);
  context_.run_ranges(matrix_.columns, width, [&](int column, int count, Arena& scratch) {
    const auto panel = scratch.tensor<Cpu>(panel_rows, width), sums = scratch.tensor<Cpu>(y.rows(), width);
    const auto own = y.slice_columns(column, count), own_sums = sums.slice_columns(0, count);
    panel.matrix().setZero();
    for (int part = 0; part < parts_; ++part) {
      sums.matrix().setZero();
      if (part == 0 && mode == Write::add) write(own, own_sums, Write::replace);
      for_each_range(part, panel_rows, [&](int first, int last) {
        decode_panel(first, last, column, panel.slice_columns(0, count));
        matrix_.kernels->common.multiply_add({values_.data() + first, values_.stride()}, {panel.data(), panel.stride()},
                                             {sums.data(), sums.stride()}, y.rows(), last - first, round_up(count, 32));
      });
      write(own_sums, own, part == 0 ? Write::replace : Write::add);
    }
  });
}

PI_FUNC void RowSums::add_sparse_part(int part, int column, const Tensor<Cpu>& sums,
                                      const Selection<Cpu>& selection) const {
  const int tokens = values_.rows(), sparsity = selection ? matrix_.rows / std::max(*selection.data(), 1) : 1;
  const Bytes offset = format().bytes(column);
  Terms terms(*matrix_.kernels, sums.columns());
  for_each_range(part, tokens == 1 ? matrix_.rows : 32 * sparsity, [&](int first, int last) {
    for (int token = 0; token < tokens; ++token) {
      const auto add = [&](int row) {
        terms.add(row_address(matrix_, row) + offset, values_.data(token)[row], sums.data(token));
      };
      if (selection) {
        std::ranges::for_each(chosen_between(selection, token, first, last), add);
      } else {
        for (int row = first; row < last; ++row) add(row);
      }
      if (tokens > 1) terms.flush(sums.data(token));
    }
  });
  terms.flush(sums.data());
}

PI_FUNC void RowSums::decode_panel(int first, int last, int column, const Tensor<Cpu>& panel) const {
  const Bytes begin = format().bytes(column), end = format().bytes(column + panel.columns()) + 64;
  for (int row = first; row < last; ++row) {
    const std::byte* next = row_address(matrix_, std::min(row + panel_rows, matrix_.rows - 1));
    for (Bytes at = begin; at < end; at += 64) __builtin_prefetch(next + at, 0, 2);
    matrix_.kernels->decode(row_address(matrix_, row), column, panel.columns(), panel.data(row - first));
  }
}

}  // namespace pi::detail::inline PI_ISA

#endif
