// The kernels that take rows as floats, for the formats that have a load_run().

inline constexpr int run_vectors = 32 / lanes;

PI_INLINE Run load_run(const Unpacked::Block* block, int index) {
  const unsigned run = static_cast<unsigned>(index) / 32;
  Run values;
#pragma GCC unroll 8
  for (int i = 0; i < run_vectors; ++i) {
    const int half = i * lanes / 16;
    values.values[i] = fma(load_codes(block->bytes[half][run] + i * lanes % 16), splat(block->halves[half].scales[run]),
                           splat(block->halves[half].minimums[run]));
  }
  return values;
}

template <class Q>
concept HasRuns = requires(const typename Q::Block* block) { load_run(block, 0); };

template <class Q>
PI_INLINE Run run_at(const std::byte* row, int column) {
  return load_run(block_at<Q>(row, column), column % Q::block_size);
}

template <class Q>
PI_INLINE void prefetch_run(const std::byte* row, int column) {
  if constexpr (!std::same_as<Q, Unpacked>) {
    prefetch<32 / Q::block_size * sizeof(typename Q::Block)>(block_at<Q>(row, column));
  }
}

template <class Q>
PI_TARGET void decode(const std::byte* row, int first, int count, float* out) {
  int done = 0;
  for (; done + 32 <= count; done += 32) {
    const Run run = run_at<Q>(row, first + done);
#pragma GCC unroll 8
    for (int i = 0; i < run_vectors; ++i) store(out + done + i * lanes, run.values[i]);
  }
  if (done == count) return;
  if constexpr (Q::block_size == 1) {
    for (; done < count; ++done) out[done] = value_at<Q>(row, first + done);
  } else {
    float run[32];
    decode<Q>(row, first + done, 32, run);
    std::copy_n(run, count - done, out + done);
  }
}

// Takes `Count` rows at a time, so that y is read and written once for all of them. Each row is one fused multiply-add
// to y, in order, exactly as in multiply_add().
template <class Q, int Count>
PI_TARGET inline void accumulate_rows(RowList rows, std::size_t first, const Prefetcher& prefetcher,
                                      const float* weights, int columns, float* y) {
  const std::byte *row[Count], *next[Count];
  for (int r = 0; r < Count; ++r) {
    row[r] = rows[first + r];
    next[r] = prefetcher.after(first + r);
    if constexpr (!std::same_as<Q, Unpacked>) prefetcher.walk_page_after(first + r);
  }
  int column = 0;
  for (; column + 32 <= columns; column += 32) {
    Floats sums[run_vectors];
#pragma GCC unroll 8
    for (int i = 0; i < run_vectors; ++i) sums[i] = load(y + column + i * lanes);
#pragma GCC unroll 4
    for (int r = 0; r < Count; ++r) {
      prefetch_run<Q>(next[r], column);
      const Run run = run_at<Q>(row[r], column);
      const Floats weight = splat(weights[first + r]);
#pragma GCC unroll 8
      for (int i = 0; i < run_vectors; ++i) sums[i] = fma(run.values[i], weight, sums[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < run_vectors; ++i) store(y + column + i * lanes, sums[i]);
  }
  if constexpr (Q::block_size == 1) {
    for (; column < columns; ++column) {
      for (int r = 0; r < Count; ++r)
        y[column] = __builtin_fmaf(value_at<Q>(row[r], column), weights[first + r], y[column]);
    }
  }
}

template <class Q>
PI_TARGET void accumulate(RowList rows, const float* weights, int columns, float* y) {
  if (rows.empty()) return;
  const Prefetcher prefetcher(rows, columns * sizeof(typename Q::Block) / Q::block_size, 4);
  if constexpr (!std::same_as<Q, Unpacked>) prefetcher.start_at(0);
  std::size_t first = 0;
  for (; first + 4 <= rows.size(); first += 4) accumulate_rows<Q, 4>(rows, first, prefetcher, weights, columns, y);
  for (; first < rows.size(); ++first) accumulate_rows<Q, 1>(rows, first, prefetcher, weights, columns, y);
}
