// Activations: a matrix with one row per token, in a device's memory. A Tensor is a handle, like a shared pointer:
// copies see the same values, and the memory goes back to the step's arena with the last of them.
#pragma once

#ifdef __x86_64__
#pragma GCC diagnostic push  // g++ 12 warns inside its own AVX-512 intrinsics, wherever they are first included
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include <Eigen/Core>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "pi/core/units.hpp"

namespace pi::inline PI_ISA {

class Cpu;

template <class T = float>
using HostMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class D, class T = float>
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::shared_ptr<T> data, int rows, int columns, std::ptrdiff_t stride)
      : data_(std::move(data)), rows_(rows), columns_(columns), stride_(stride) {}

  explicit operator bool() const { return data_ != nullptr; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  std::ptrdiff_t stride() const { return stride_; }  // in values
  T* data(int row = 0) const { return data_.get() + row * stride_; }

  Tensor slice_rows(int first, int count) const { return {{data_, data(first)}, count, columns_, stride_}; }

  // Products read 16 bytes at a time, so a slice that is to be their input starts at a multiple of 4.
  Tensor slice_columns(int first, int count) const { return {{data_, data() + first}, rows_, count, stride_}; }

  std::span<T> row(int index) const
    requires std::same_as<D, Cpu>
  {
    return {data(index), static_cast<std::size_t>(columns_)};
  }

  auto matrix() const
    requires std::same_as<D, Cpu>
  {
    using Stride = Eigen::OuterStride<>;
    return Eigen::Map<HostMatrix<T>, Eigen::Unaligned, Stride>(data(), rows_, columns_, Stride(stride_));
  }

 private:
  std::shared_ptr<T> data_;
  int rows_ = 0;
  int columns_ = 0;
  std::ptrdiff_t stride_ = 0;
};

// The neurons chosen for each token. A row holds their count and then their indices, ascending.
// An empty Selection stands for all neurons.
template <class D>
using Selection = Tensor<D, std::int32_t>;

}  // namespace pi::inline PI_ISA
