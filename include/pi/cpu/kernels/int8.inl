// The product of quantised rows and one token's 8-bit activations, which is where generation spends its time.

struct RowSums {
  Floats products = {};
  Quad offsets = {};
};

// Adds the products of one group of a span's weights, and group `position` of x.
template <class Q>
PI_INLINE void dot_group(const typename Q::Block* span, int group, const Int8Rows& x, std::ptrdiff_t position,
                         RowSums& sums) {
  using R = Reader<Q>;
  constexpr int vectors = 4 / vector_runs, halves = 2 / R::parts;
  using Sum = ByteSum<R::top, halves * vectors>;
  const std::int8_t* values = x.values + Int8Rows::group_size * position;
#pragma GCC unroll 2
  for (int part = 0; part < R::parts; ++part) {
    Ints whole[vectors] = {};
#pragma GCC unroll 8
    for (int i = 0; i < halves * vectors; ++i) {
      const int half = part + i / vectors, run = i % vectors * vector_runs;
      whole[i % vectors] =
          Sum::step(whole[i % vectors], R::codes(span, group, half, run), load_bytes(values + 64 * half + 16 * run));
    }
    const Factors factors = R::factors(span, group, part);
    const Floats scales = spread(factors.scales * load_quad(x.scales + 4 * position));
    sums.products = fma(to_floats(Sum::fold(whole)), scales, sums.products);
    if constexpr (R::bias != 0) {
      sums.offsets = fma_quad(factors.offsets, load_quad(x.sums_of(R::parts, part) + 4 * position), sums.offsets);
    }
  }
}

// Takes a row from each half of the list at once. The two share the loads of x, and each half is still read in order.
template <class Q>
PI_TARGET void dot_int8(RowList rows, int columns, const Int8Rows& activations, float* out) {
  constexpr int groups = span_size<Q> / Int8Rows::group_size;
  const Prefetcher prefetcher(rows, format_of<Q>.bytes(columns));
  const Int8Rows x = activations;
  const std::ptrdiff_t spans = divide_up(columns, span_size<Q>), last = format_of<Q>.bytes(columns) - span_bytes<Q>;
  for (std::size_t first = 0, second = rows.size() / 2; second < rows.size(); ++first, ++second) {
    const std::byte *row[] = {rows[first], rows[second]}, *next[] = {prefetcher.after(first), prefetcher.after(second)};
    RowSums sums[2];
    for (std::ptrdiff_t span = 0; span < spans; ++span) {
      const std::ptrdiff_t at = Q::block_size == 32 ? std::min(span * span_bytes<Q>, last) : span * span_bytes<Q>;
#pragma GCC unroll 2
      for (int r = 0; r < 2; ++r) {
        prefetch<span_bytes<Q>>(next[r] + at);
#pragma GCC unroll 2
        for (int group = 0; group < groups; ++group) {
          dot_group<Q>(block_at<Q>(row[r] + at, 0), group, x, groups * span + group, sums[r]);
        }
      }
    }
    const Floats share = splat(-Reader<Q>::bias / vector_runs);  // spread() gives each run this many lanes
    out[first] = sum(fma(spread(sums[0].offsets), share, sums[0].products));
    out[second] = sum(fma(spread(sums[1].offsets), share, sums[1].products));
  }
}
