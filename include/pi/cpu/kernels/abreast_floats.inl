// Rows of floats and 2 to 16 tokens. A team of tokens lies abreast in a vector, `Width` columns of each, and the
// weights of those columns are broadcast to them all. Two columns a token fill the vector, unless there are few tokens.

template <int Width>
inline constexpr int team_size = lanes / Width;

template <int Width>
PI_INLINE Floats broadcast(const float* at) {
  if constexpr (Width == 4) return reinterpret_cast<Floats>(repeat(load_words(at)));
  using Pairs = std::uint64_t __attribute__((vector_size(sizeof(Floats))));
  std::uint64_t pair = 0;
  std::memcpy(&pair, at, sizeof pair);
  return reinterpret_cast<Floats>(Pairs{} + pair);
}

// Writes [teams, columns / Width, lanes]. Zeros pad the columns to a multiple of 4, and the last token a team.
template <int Width>
PI_TARGET void line_up_teams(Strided<const float> x, int tokens, int columns, std::byte* out) {
  auto* team = reinterpret_cast<float*>(out);
  const int padded = round_up(columns, 4), whole = columns / 4 * 4;
  for (int first = 0; first < tokens; first += team_size<Width>, team += padded * team_size<Width>) {
    for (int lane = 0; lane < lanes; lane += Width) {
      const float* from = x[std::min(first + lane / Width, tokens - 1)];
      for (int at = 0; at < whole; at += Width) std::memcpy(team + at * team_size<Width> + lane, from + at, 4 * Width);
      for (int at = whole; at < padded; ++at)
        team[at / Width * lanes + lane + at % Width] = at < columns ? from[at] : 0;
    }
  }
}

PI_TARGET inline void line_up(Strided<const float> x, int tokens, int columns, std::byte* out) {
  (tokens <= team_size<4> ? line_up_teams<4> : line_up_teams<2>)(x, tokens, columns, out);
}

// A piece of each row of a band, decoded into the first-level cache.
struct FloatBand {
  static constexpr int columns = 256, prefetch_step = 16;

  template <int Width>
  PI_INLINE void add_products(const float* x, int count, Lookahead& lookahead, float (&sums)[band_rows][lanes]) const {
    Floats totals[band_rows];
#pragma GCC unroll 8
    for (int r = 0; r < band_rows; ++r) totals[r] = load(sums[r]);
    for (int column = 0; column < count; column += Width, x += lanes) {
      if (column % prefetch_step == 0) lookahead.advance();
#pragma GCC unroll 8
      for (int r = 0; r < band_rows; ++r) totals[r] = fma(broadcast<Width>(values[r] + column), load(x), totals[r]);
    }
#pragma GCC unroll 8
    for (int r = 0; r < band_rows; ++r) store(sums[r], totals[r]);
  }

  alignas(64) float values[band_rows][columns];
};

template <int Width>
[[gnu::noinline]] PI_TARGET void multiply_teams(decltype(RowKernels::decode) decode_row, RowList rows, Bytes row_bytes,
                                                int columns, const float* x, int tokens, Strided<float> out) {
  constexpr int size = team_size<Width>;
  const int count = static_cast<int>(rows.size()), teams = divide_up(tokens, size), padded = round_up(columns, 4);
  Lookahead lookahead(rows.subspan(std::min(band_rows, count)), row_bytes,
                      std::max(1, teams * columns / FloatBand::prefetch_step / band_rows));
  FloatBand band;
  for (int row = 0; row < count; row += band_rows) {
    alignas(64) float sums[most_abreast / team_size<2>][band_rows][lanes];
    std::memset(sums, 0, teams * sizeof *sums);
    for (int first = 0; first < columns; first += FloatBand::columns) {
      const int taken = std::min(columns - first, FloatBand::columns);
      for (int r = 0; r < band_rows; ++r) {
        decode_row(rows[std::min(row + r, count - 1)], first, taken, band.values[r]);
        std::fill(band.values[r] + taken, band.values[r] + round_up(taken, 4), 0.0F);
      }
      for (int team = 0; team < teams; ++team)
        band.add_products<Width>(x + (Bytes{team} * padded + first) * size, taken, lookahead, sums[team]);
    }
    for (int token = 0; token < tokens; ++token) {
      for (int r = 0; r < std::min(band_rows, count - row); ++r) {
        const float* own = sums[token / size][r] + token % size * Width;
        out[token][row + r] = own[0] + own[1] + (Width == 4 ? own[2] + own[3] : 0);
      }
    }
  }
}

template <class Q>
void abreast_floats(RowList rows, int columns, const std::byte* x, int tokens, Strided<float> out) {
  (tokens <= team_size<4> ? multiply_teams<4> : multiply_teams<2>)(decode<Q>, rows, format_of<Q>.bytes(columns),
                                                                   columns, reinterpret_cast<const float*>(x), tokens,
                                                                   out);
}
