// Matrix products on the CPU: choosing the kernel, and dividing the rows between threads.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "pi/cpu/context.hpp"
#include "pi/cpu/cpu.hpp"
#include "pi/cpu/elementwise.hpp"
#include "pi/cpu/kernels/prefetch.hpp"

namespace pi::detail::inline PI_ISA {

// The most rows in a call to a kernel for one token. Prefetching starts afresh with each call.
inline constexpr int batch_rows = 256;

inline const std::byte* row_address(const Matrix<Cpu>& matrix, int row) {
  return matrix.data + (matrix.order != nullptr ? matrix.order[row] : row) * matrix.stride;
}

// The fewest rows, in multiples of `step`, that are worth a task's cold start.
inline int least_task_rows(const Matrix<Cpu>& matrix, int step) {
  constexpr Bytes least_bytes = 24 << 10;
  const Bytes rows = least_bytes / std::max<Bytes>(matrix.kernels->format.bytes(matrix.columns), 1);
  return std::clamp(static_cast<int>(rows) / step * step, step, panel_rows);
}

void write(const Tensor<Cpu>& from, const Tensor<Cpu>& to, Write mode);
void multiply(CpuContext& context, std::span<const Product<Cpu>> products, const Tensor<Cpu>& x);

}  // namespace pi::detail::inline PI_ISA

#if PI_DEFINES

namespace pi::detail::inline PI_ISA {

// The addresses of up to batch_rows rows.
class RowBatch {
 public:
  RowBatch(std::size_t count, const auto& address_of) : count_(count) {
    for (int i = 0; i < static_cast<int>(count); ++i) rows_[i] = address_of(i);
  }
  RowBatch(const Matrix<Cpu>& matrix, int first, int count)
      : RowBatch(count, [&](int i) { return row_address(matrix, first + i); }) {}
  RowBatch(const Matrix<Cpu>& matrix, std::span<const std::int32_t> listed)
      : RowBatch(listed.size(), [&](int i) { return row_address(matrix, listed[i]); }) {}

  RowList list() const { return {rows_.data(), count_}; }

 private:
  std::array<const std::byte*, batch_rows> rows_;
  std::size_t count_;
};

// The input of one or more products, rounded and arranged at most once for each kind of kernel.
class Operand {
 public:
  explicit Operand(Tensor<Cpu> x) : x_(std::move(x)) {}

  // For dot().
  void round_for(const Matrix<Cpu>& matrix, CpuContext& context) {
    if (reserve_for(matrix, context.arena(), /*only_dots=*/true)) round_all(context);
  }

  // For project() and dot(), in place of round_for().
  void prepare_for(const Matrix<Cpu>& matrix, CpuContext& context) {
    if (reserve_for(matrix, context.arena())) round_all(context);
  }

  // The same in two steps, for a caller with a loop of its own. True if each token now needs round().
  bool reserve_for(const Matrix<Cpu>& matrix, Arena& arena, bool only_dots = false) {
    if (storage_ || !matrix || !takes_int8(matrix)) return false;
    if (!only_dots && x_.rows() > 1 && !is_wide())
      small_batch_ = arena.take(RowKernels::small_batch_bytes(x_.rows(), x_.columns()));
    storage_ = arena.take(Int8Rows::bytes(x_.rows(), x_.columns()));
    rounded_ = Int8Rows::in(storage_.get(), x_.rows(), x_.columns());
    kernels_ = &matrix.kernels->common;
    return true;
  }

  void round(int token) const {
    if (!storage_) return;
    for (int column = 0; column < x_.columns(); column += 16)
      __builtin_prefetch(x_.data(token) + column, 0, 2);  // a GPU's is in no cache
    kernels_->quantize(x_.data(token), x_.columns(), rounded_.token(token));
    if (small_batch_) kernels_->interleave(rounded_.token(token), token, x_.rows(), x_.columns(), small_batch_.get());
  }

  // out[i] = rows[i] . x[token]
  void dot(const Matrix<Cpu>& matrix, RowList rows, int token, float* out) const {
    if (takes_int8(matrix)) {
      matrix.kernels->dot_int8(rows, matrix.columns, rounded_.token(token), out);
    } else {
      matrix.kernels->multiply(rows, matrix.columns, {x_.data(token)}, 1, {out});
    }
  }

  // The products of every token and `count` rows, which are no more than task_sizes() allows.
  Tensor<Cpu> project(const Matrix<Cpu>& matrix, int first, int count, Arena& scratch) const {
    const RowKernels& kernels = *matrix.kernels;
    const RowBatch rows(matrix, first, count);
    const auto out = scratch.tensor<Cpu>(x_.rows(), is_wide() && storage_ ? panel_rows : count);
    if (!takes_int8(matrix)) {
      kernels.multiply(rows.list(), matrix.columns, {x_.data(), x_.stride()}, x_.rows(), {out.data(), out.stride()});
    } else if (is_wide()) {
      const Buffer panel = scratch.take(RowKernels::panel_bytes(matrix.columns));
      kernels.panel_int8(rows.list(), matrix.columns, rounded_, x_.rows(), panel.get(), out.data());
    } else if (small_batch_) {
      kernels.small_batch_int8(rows.list(), matrix.columns, small_batch_.get(), x_.rows(), {out.data(), out.stride()});
    } else {
      dot(matrix, rows.list(), 0, out.data());
    }
    return out.slice_columns(0, count);
  }

  bool is_wide() const { return x_.rows() > small_batch_tokens; }

  TaskSizes task_sizes(const Matrix<Cpu>& matrix) const {
    if (is_wide()) return storage_ ? TaskSizes{panel_rows, panel_rows} : TaskSizes{16, batch_rows};
    return {least_task_rows(matrix, x_.rows() == 1 ? 4 : band_rows), batch_rows};
  }

 private:
  static bool takes_int8(const Matrix<Cpu>& matrix) {
    return matrix.kernels->dot_int8 != nullptr && matrix.columns >= Int8Rows::group_size;
  }

  void round_all(CpuContext& context) const {
    context.run_ranges(x_.rows(), std::clamp(4096 / x_.columns(), 1, 8), [&](int first, int count, Arena& /*scratch*/) {
      for (int token = first; token < first + count; ++token) round(token);
    });
  }

  Tensor<Cpu> x_;
  const CommonKernels* kernels_ = nullptr;
  Buffer storage_, small_batch_;
  Int8Rows rounded_;
};

PI_FUNC void write(const Tensor<Cpu>& from, const Tensor<Cpu>& to, Write mode) {
  if (mode == Write::add) {
    to.matrix() += from.matrix();
  } else {
    to.matrix() = from.matrix();
  }
}

PI_FUNC void multiply(CpuContext& context, std::span<const Product<Cpu>> products, const Tensor<Cpu>& x) {
  Operand operand(x);
  for (const auto& product : products) operand.prepare_for(product.matrix, context);
  const auto widest = std::ranges::max_element(products, {}, [](const auto& product) { return product.matrix.rows; });
  if (widest == products.end() || widest->matrix.rows == 0) return;
  context.run_guided(
      static_cast<int>(products.size()), [&](int index) { return products[index].matrix.rows; },
      operand.task_sizes(widest->matrix),
      [&](int index, int first, int count, Arena& scratch) {
        const Product<Cpu>& product = products[index];
        const auto values = operand.project(product.matrix, first, count, scratch);
        if (product.bias != nullptr) values.matrix().rowwise() += Eigen::RowVectorXf::Map(product.bias + first, count);
        write(values, product.out.slice_columns(first, count), product.write);
      });
}

}  // namespace pi::detail::inline PI_ISA

#endif
