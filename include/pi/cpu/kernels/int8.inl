// The product of quantised rows and one token's 8-bit activations, which is where decoding spends its time.
//
// A row is taken in stretches of `lanes` runs, and each lane sums one run of each. Then the lanes are summed: the upper
// half of them is added to the lower, until one is left. small_batch_int8() and panel_int8() do the same arithmetic in
// the same order, so a token's products do not depend, by a single bit, on how many tokens share its pass.

// The stretch starts with group `first`, of the row's `groups`.
template <class Q>
PI_INLINE Floats add_stretch(const Stretch<Q>& stretch, std::size_t first, std::size_t groups, const Int8Rows& x,
                             Floats totals) {
  using R = Reader<Q>;
  using Sum = ByteSum<R::top, 4 / R::parts>;
  Ints whole[R::parts][4] = {};
#pragma GCC unroll 4
  for (int index = 0; index < stretch_groups; ++index) {
    if (index > 0 && stretch.group(index) == 0 && first + index >= groups) break;
    const std::int8_t* values = x.values + Int8Rows::group_size * (first + index);
#pragma GCC unroll 8
    for (int i = 0; i < 8 / vector_runs; ++i) {
      const int half = i % 2, run = i / 2 * vector_runs;
      const Ints codes = R::codes(stretch.span(index), stretch.group(index), half, run);
      Ints& sums = whole[half % R::parts][(4 * index + run) / vector_runs];
      sums = Sum::step(sums, codes, load_bytes(values + 64 * half + 16 * run));
    }
  }
#pragma GCC unroll 2
  for (int part = 0; part < R::parts; ++part) {
    const auto [scales, offsets] = R::factors(stretch, part);
    if constexpr (R::bias != 0)
      totals = fma(offsets * splat(-R::bias), load(x.sums_of(R::parts, part) + 4 * first), totals);
    totals = fma(in_run_order(to_floats(Sum::fold(whole[part]))), scales * load(x.scales + 4 * first), totals);
  }
  return totals;
}

// Takes a row from each half of the list at once: two streams, each still read in order. One is enough for a code
// book's look-ups, which are slower than memory.
template <class Q>
PI_TARGET void dot_int8(RowList rows, int columns, const Int8Rows& activations, float* out) {
  if (rows.empty()) return;
  constexpr int streams = HasCodeBook<Q> ? 1 : 2;
  const std::size_t row_bytes = format_of<Q>.bytes(columns), groups = divide_up(columns, Int8Rows::group_size);
  const std::size_t apart = streams == 2 ? rows.size() / 2 : 0;
  const Prefetcher prefetcher(rows, row_bytes);
  const Int8Rows x = activations;
  for (int r = 0; r < streams; ++r) prefetcher.start_at(r * apart);
  for (std::size_t index = 0; index + apart < rows.size(); ++index) {
    const std::byte *row[streams], *next[streams];
#pragma GCC unroll 2
    for (int r = 0; r < streams; ++r) {
      row[r] = rows[index + r * apart];
      next[r] = prefetcher.after(index + r * apart);
      prefetcher.walk_page_after(index + r * apart);
    }
    Floats totals[streams] = {};
    for (std::size_t first = 0; first < groups; first += stretch_groups) {
#pragma GCC unroll 2
      for (int r = 0; r < streams; ++r) {
        prefetch<Stretch<Q>::bytes, CacheLevel::second>(next[r] + Stretch<Q>::offset_of(first));
        totals[r] = add_stretch(Stretch<Q>(row[r], first, row_bytes - span_bytes<Q>), first, groups, x, totals[r]);
      }
    }
#pragma GCC unroll 2
    for (int r = 0; r < streams; ++r) out[index + r * apart] = sum(totals[r]);
  }
}
