// The kernels for one token, which are bound by memory. Each instruction set includes this in its own namespace,
// after its vocabulary: a target attribute cannot be a template parameter.

inline constexpr int run_vectors = 32 / lanes;

template <class Q>
PI_TARGET inline Run run_at(const std::byte* row, int column) {
  return load_run(block_at<Q>(row, column), column % Q::block_size);
}

// Hardware prefetching stops at each page's end, and cannot know the next listed row. So, as a kernel reads a row,
// it asks for the same part of one about this many bytes further down the list.
inline constexpr int prefetch_distance = 2560;

template <class Q>
class Prefetcher {
 public:
  Prefetcher(RowList rows, int columns, int at_least = 1)
      : rows_(rows), ahead_(std::max<std::size_t>(at_least, prefetch_distance / format_of<Q>.bytes(columns))) {}

  const std::byte* after(std::size_t row) const { return rows_[std::min(row + ahead_, rows_.size() - 1)]; }

  // The row's `part`-th span of this many columns.
  template <int Columns>
  PI_TARGET static void fetch(const std::byte* row, std::ptrdiff_t part) {
    constexpr int bytes = Columns * sizeof(typename Q::Block) / Q::block_size;
    const std::byte* at = row + part * bytes;
#pragma GCC unroll 8
    for (int offset = 0; offset < bytes; offset += 64) __builtin_prefetch(at + offset);
  }

 private:
  RowList rows_;
  std::size_t ahead_;
};

template <class Q>
PI_TARGET void decode(const std::byte* row, int first, int count, float* out) {
  int done = 0;
  for (; done + 32 <= count; done += 32) {
    const Run run = run_at<Q>(row, first + done);
#pragma GCC unroll 4
    for (int i = 0; i < run_vectors; ++i) store(out + done + i * lanes, run.values[i] * splat(run.scale));
  }
  for (; done < count; ++done) out[done] = value_at<Q>(row, first + done);
}

template <class Q>
PI_TARGET void dot(RowList rows, int columns, const float* x, float* out) {
  const Prefetcher<Q> prefetcher(rows, columns);
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const std::byte *row = rows[index], *next = prefetcher.after(index);
    Floats sums[run_vectors] = {};
    int column = 0;
    for (; column + 32 <= columns; column += 32) {
      Prefetcher<Q>::template fetch<32>(next, column / 32);
      const Run run = run_at<Q>(row, column);
#pragma GCC unroll 4
      for (int i = 0; i < run_vectors; ++i) {
        sums[i] = fma(run.values[i] * splat(run.scale), load(x + column + i * lanes), sums[i]);
      }
    }
#pragma GCC unroll 4
    for (int i = 1; i < run_vectors; ++i) sums[0] += sums[i];
    out[index] = sum(sums[0]);
    for (; column < columns; ++column) out[index] += value_at<Q>(row, column) * x[column];
  }
}

// Takes a row from each half of the list at once. The two share the work on x, and each half is still read in order.
template <class Q>
PI_TARGET void dot_int8(RowList rows, int columns, const Int8Rows& activations, float* out) {
  constexpr int size = Int8Rows::group_size;
  const Prefetcher<Q> prefetcher(rows, columns);
  const Int8Rows x = activations;
  for (std::size_t first = 0, second = rows.size() / 2; second < rows.size(); ++first, ++second) {
    const std::byte *row[] = {rows[first], rows[second]}, *next[] = {prefetcher.after(first), prefetcher.after(second)};
    Floats sums[2] = {};
    for (std::ptrdiff_t group = 0; group < columns / size; ++group) {
#pragma GCC unroll 2
      for (int r = 0; r < 2; ++r) {
        Prefetcher<Q>::template fetch<size>(next[r], group);
        const auto* blocks = block_at<Q>(row[r], 0) +
                             (Q::block_size > size ? group * size / Q::block_size : group * (size / Q::block_size));
        sums[r] = dot_group(blocks, group * size % Q::block_size, x, group, sums[r]);
      }
    }
    if (Q::block_size < size && columns % size != 0) {
#pragma GCC unroll 2
      for (int r = 0; r < 2; ++r)
        sums[r] = dot_group(block_at<Q>(row[r], columns - size), 0, x, columns / size, sums[r]);
    }
    out[first] = sum(sums[0]);
    out[second] = sum(sums[1]);
  }
}

// Takes `Count` rows at a time, so that y is read and written once for all of them.
template <class Q, int Count>
PI_TARGET inline void accumulate_rows(RowList rows, std::size_t first, const Prefetcher<Q>& prefetcher,
                                      const float* weights, int columns, float* y) {
  const std::byte *row[Count], *next[Count];
  for (int r = 0; r < Count; ++r) row[r] = rows[first + r], next[r] = prefetcher.after(first + r);
  int column = 0;
  for (; column + 32 <= columns; column += 32) {
    Floats sums[run_vectors];
#pragma GCC unroll 4
    for (int i = 0; i < run_vectors; ++i) sums[i] = load(y + column + i * lanes);
#pragma GCC unroll 4
    for (int r = 0; r < Count; ++r) {
      Prefetcher<Q>::template fetch<32>(next[r], column / 32);
      const Run run = run_at<Q>(row[r], column);
      const Floats weight = splat(weights[first + r]) * splat(run.scale);
#pragma GCC unroll 4
      for (int i = 0; i < run_vectors; ++i) sums[i] = fma(run.values[i], weight, sums[i]);
    }
#pragma GCC unroll 4
    for (int i = 0; i < run_vectors; ++i) store(y + column + i * lanes, sums[i]);
  }
  for (; column < columns; ++column) {
    for (int r = 0; r < Count; ++r) y[column] += weights[first + r] * value_at<Q>(row[r], column);
  }
}

template <class Q>
PI_TARGET void accumulate(RowList rows, const float* weights, int columns, float* y) {
  const Prefetcher<Q> prefetcher(rows, columns, 4);
  std::size_t first = 0;
  for (; first + 4 <= rows.size(); first += 4) accumulate_rows<Q, 4>(rows, first, prefetcher, weights, columns, y);
  for (; first < rows.size(); ++first) accumulate_rows<Q, 1>(rows, first, prefetcher, weights, columns, y);
}

// Rows of one or two bits are so short that a panel of them stays in the cache as it is.
template <class Q>
PI_TARGET void dot_each_token(RowList rows, int columns, const Int8Rows& x, int tokens, std::byte* /*scratch*/,
                              float* out) {
  for (int token = 0; token < tokens; ++token) dot_int8<Q>(rows, columns, x.token(token), out + token * panel_rows);
}

template <class Q>
concept Tuned = requires(const typename Q::Block* block) { load_run(block, 0); };

template <Tuned Q>
inline constexpr RowKernels kernels = [] {
  RowKernels table{format_of<Q>, {quantize, to_half, transpose, multiply_add}, decode<Q>, dot<Q>, accumulate<Q>};
  if constexpr (Q::block_size > 1) table.dot_int8 = dot_int8<Q>;
  if constexpr (requires(const typename Q::Block& block) { unpack_word(block, 0); }) table.panel_int8 = panel_int8<Q>;
  if constexpr (requires { Q::bits; }) table.panel_int8 = dot_each_token<Q>;
  return table;
}();
