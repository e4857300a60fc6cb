// The kernels for many tokens, which are bound by arithmetic. Weights are laid out with one matrix row per lane, so
// no sum crosses lanes, and a tile of tokens times two vectors of rows stays in registers.

// A tile that would run past the last token repeats it, and stores nothing for the repeats.
inline int tile_token(int first, int offset, int tokens) { return std::min(first + offset, tokens - 1); }

PI_TARGET inline void multiply_add(Strided<const float> a, Strided<const float> b, Strided<float> c, int tokens,
                                   int depth, int width) {
  for (int first = 0; first < tokens; first += tile_tokens) {
    const float* x[tile_tokens];
    for (int t = 0; t < tile_tokens; ++t) x[t] = a[tile_token(first, t, tokens)];
    for (int column = 0; column < width; column += 2 * lanes) {
      Floats sums[tile_tokens][2] = {};
      for (int k = 0; k < depth; ++k) {
        const Floats left = load(b[k] + column), right = load(b[k] + column + lanes);
#pragma GCC unroll 8
        for (int t = 0; t < tile_tokens; ++t) {
          sums[t][0] = fma(splat(x[t][k]), left, sums[t][0]);
          sums[t][1] = fma(splat(x[t][k]), right, sums[t][1]);
        }
      }
#pragma GCC unroll 8
      for (int t = 0; t < tile_tokens; ++t) {
        if (first + t >= tokens) break;
        float* out = c[first + t] + column;
        store(out, load(out) + sums[t][0]);
        store(out + lanes, load(out + lanes) + sums[t][1]);
      }
    }
  }
}

// An Unpacked::Block of each of 2 * lanes rows, transposed.
struct PanelGroup {
  std::uint32_t words[2][4][4][2 * lanes];  // [half, run, word, row], of four codes each
  struct {
    float scales[4][2 * lanes], minimums[4][2 * lanes];
  } halves[2];
};
static_assert(sizeof(PanelGroup) == 2 * lanes * sizeof(Unpacked::Block));

// Writes [strips, groups], where a strip is 2 * lanes rows.
PI_TARGET inline void pack_panel(Staging& stage, RowList rows, int columns, int parts, PanelGroup* panel) {
  const int groups = divide_up(columns, Unpacked::block_size), last = static_cast<int>(rows.size()) - 1;
  for (int row = 0; row < round_up(last + 1, 2 * lanes); row += Staging::rows) {
    PanelGroup* to = panel + row / (2 * lanes) * groups;
    for (int first = 0; first < columns; first += Staging::columns) {
      const int count = std::min(columns - first, Staging::columns);
      for (int r = 0; r < Staging::rows; ++r) {
        stage.load(r, rows[std::min(row + r, last)], rows[std::min(row + r + Staging::rows, last)], first, count);
      }
      for (int group = 0; group * Unpacked::block_size < count; ++group, ++to) {
        transpose(stage.group(group), Staging::rows, 32 + 8 * parts,
                  {reinterpret_cast<float*>(to) + row % (2 * lanes), 2 * lanes});
      }
    }
  }
}

template <class Sum, int Parts>
PI_TARGET inline void multiply_tile(const PanelGroup* strip, int blocks, const Int8Rows& x, int first, int tokens,
                                    float* out) {
  std::ptrdiff_t start[tile_tokens];  // of each token, in blocks
  for (int t = 0; t < tile_tokens; ++t) start[t] = tile_token(first, t, tokens) * x.stride;
  Floats totals[tile_tokens][2] = {};
  for (unsigned index = 0; index < static_cast<unsigned>(Parts * blocks); ++index) {
    const int block = static_cast<int>(index / Parts), part = static_cast<int>(index % Parts), run = block & 3;
    const PanelGroup& group = strip[block >> 2];
    const int position = Int8Rows::position(block, blocks);
    const std::int8_t* values = x.values + Int8Rows::value_index(position) + 64 * part;
    Ints sums[tile_tokens][2] = {};
#pragma GCC unroll 8
    for (int word = 0; word < 8 / Parts; ++word) {
      const std::uint32_t* codes = group.words[part + word / 4][run][word % 4];
      const Ints left = load_bytes(codes), right = load_bytes(codes + lanes);
#pragma GCC unroll 8
      for (int t = 0; t < tile_tokens; ++t) {
        std::int32_t four = 0;
        std::memcpy(&four, values + 32 * start[t] + word / 4 * 64 + word % 4 * 4, 4);
        sums[t][0] = Sum::step(sums[t][0], left, splat(four));
        sums[t][1] = Sum::step(sums[t][1], right, splat(four));
        pin(sums[t][0], sums[t][1]);  // g++ would put the additions off, and keep every product in memory
      }
    }
    const float *scales = x.scales + position, *x_sums = x.sums_of(Parts, part) + position;
#pragma GCC unroll 8
    for (int t = 0; t < tile_tokens; ++t) {
#pragma GCC unroll 2
      for (int side = 0; side < 2; ++side) {
        const Floats scale = load(group.halves[part].scales[run] + side * lanes) * splat(scales[start[t]]);
        const Floats minimum = load(group.halves[part].minimums[run] + side * lanes);
        totals[t][side] =
            fma(to_floats(Sum::end(sums[t][side])), scale, fma(minimum, splat(x_sums[start[t]]), totals[t][side]));
      }
    }
  }
#pragma GCC unroll 8
  for (int t = 0; t < tile_tokens; ++t) {
    if (first + t >= tokens) break;
    store(out + (first + t) * panel_rows, totals[t][0]);
    store(out + (first + t) * panel_rows + lanes, totals[t][1]);
  }
}

// Formats whose codes are summed alike share one copy of this.
template <class Sum, int Parts>
[[gnu::noinline]] PI_TARGET void panel_int8(Staging& stage, RowList rows, int columns, const Int8Rows& x, int tokens,
                                            std::byte* scratch, float* out) {
  const int groups = divide_up(columns, Unpacked::block_size);
  const int strips = divide_up(static_cast<int>(rows.size()), 2 * lanes);
  auto* panel = reinterpret_cast<PanelGroup*>(scratch);
  pack_panel(stage, rows, columns, Parts, panel);
  for (int first = 0; first < tokens; first += tile_tokens) {
    for (int strip = 0; strip < strips; ++strip) {
      multiply_tile<Sum, Parts>(panel + strip * groups, columns / 32, x, first, tokens, out + strip * 2 * lanes);
    }
  }
}
