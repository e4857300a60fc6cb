// Scaled sums of rows in the K formats. Putting codes in order would cost more than multiplying them, so each is
// masked where a reader leaves it, and only the sums of all the rows are put in order.

// For one half of a group's runs. Byte j of each 32-bit lane of codes adds to products[.][j], times 256^j.
struct LaneSums {
  Floats products[4 / vector_runs][4];
  Quad offsets;
};

// y is at the half of the first run.
PI_TARGET inline void add_in_order(const LaneSums& sums, float bias, float* y) {
  for (int run = 0; run < 4; ++run) {
    Quad bytes[4], words[4];
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const auto* products = reinterpret_cast<const float*>(&sums.products[run / vector_runs][j]);
      bytes[j] = load_quad(products + run % vector_runs * 4) / static_cast<float>(1 << 8 * j);
    }
    transpose_quads(bytes, words);
#pragma GCC unroll 4
    for (int word = 0; word < 4; ++word) {
      float* at = y + 32 * run + 4 * word;
      store_quad(at, load_quad(at) + (words[word] - bias * sums.offsets[run]));
    }
  }
}

template <class Q>
PI_INLINE void accumulate_block(const typename Q::Block* __restrict block, float weight, LaneSums* __restrict sums) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const Factors factors = Reader<Q>::factors(block, i / 2, i % 2);
    Ints codes[4 / vector_runs];
#pragma GCC unroll 4
    for (int v = 0; v < 4 / vector_runs; ++v) codes[v] = Reader<Q>::codes(block, i / 2, i % 2, v * vector_runs);
    sums[i].offsets += factors.offsets * weight;
#pragma GCC unroll 4
    for (int v = 0; v < 4 / vector_runs; ++v) {
      const Floats scales = spread_runs(factors.scales * weight, v * vector_runs);
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        sums[i].products[v][j] = fma(to_floats(codes[v] & splat(0x7F << 8 * j)), scales, sums[i].products[v][j]);
      }
    }
  }
}

template <class Q>
PI_TARGET void accumulate_in_lanes(RowList rows, const float* weights, int columns, float* y) {
  static_assert(Reader<Q>::top <= 0x7F);
  constexpr int most = 16;  // blocks, whose sums stay in the first-level cache
  LaneSums sums[4 * most];
  for (int first = 0; first < columns && !rows.empty(); first += most * Q::block_size) {
    const int blocks = std::min((columns - first) / Q::block_size, most);
    const Prefetcher prefetcher(rows, blocks * sizeof(typename Q::Block));
    std::memset(sums, 0, 4 * blocks * sizeof *sums);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const auto *stored = block_at<Q>(rows[row], first), *next = block_at<Q>(prefetcher.after(row), first);
      for (int index = 0; index < blocks; ++index) {
        prefetch<sizeof *next>(next + index);
        accumulate_block<Q>(stored + index, weights[row], sums + 4 * index);
      }
    }
    for (int i = 0; i < 4 * blocks; ++i) add_in_order(sums[i], Reader<Q>::bias, y + first + i / 2 * 128 + i % 2 * 16);
  }
}
