// Hardware prefetching stops at each page's end, and cannot know the next listed row. So, as a kernel reads a row,
// it asks for the same part of one further down the list.
#pragma once

#include <algorithm>
#include <cstddef>

#include "pi/cpu/kernels/table.hpp"

namespace pi::detail::inline PI_ISA {

inline constexpr int prefetch_distance = 2560;  // in bytes

class Prefetcher {
 public:
  Prefetcher(RowList rows, std::size_t row_bytes, int at_least = 1)
      : rows_(rows), ahead_(std::max<std::size_t>(at_least, prefetch_distance / row_bytes)) {}

  const std::byte* after(std::size_t row) const { return rows_[std::min(row + ahead_, rows_.size() - 1)]; }

 private:
  RowList rows_;
  std::size_t ahead_;
};

template <int Size>
[[gnu::always_inline]] inline void prefetch(const void* at) {
#pragma GCC unroll 8
  for (int offset = 0; offset < Size; offset += 64) __builtin_prefetch(static_cast<const std::byte*>(at) + offset);
}

}  // namespace pi::detail::inline PI_ISA
