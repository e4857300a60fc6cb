// The kernels for many tokens, which are bound by arithmetic. Weights are laid out with one matrix row per lane, so
// no sum crosses lanes, and a tile of tokens times two vectors of rows stays in registers. Included like rows.inl.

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

// One block of each of 2 * lanes rows.
struct PanelBlock {
  std::uint32_t words[8][2 * lanes];  // four weights each
  float scales[2 * lanes];
};

template <class Q>
PI_TARGET void pack_strip(RowList rows, std::size_t first, int blocks, PanelBlock* strip) {
  const typename Q::Block* source[2 * lanes];
  for (std::size_t lane = 0; lane < std::size(source); ++lane) {
    source[lane] = block_at<Q>(rows[std::min(first + lane, rows.size() - 1)], 0);
  }
  for (int block = 0; block < blocks; ++block) {
    for (int lane = 0; lane < 2 * lanes; ++lane) {
      const auto& stored = source[lane][block];
      __builtin_prefetch(reinterpret_cast<const std::byte*>(&stored) + 192);
#pragma GCC unroll 8
      for (int word = 0; word < 8; ++word)
        strip[block].words[word][lane] = unpack_word(stored, word) ^ BlockSum<Q>::flip;
      strip[block].scales[lane] = scale_of(stored);
    }
  }
}

template <class Q>
PI_TARGET inline void multiply_tile(const PanelBlock* strip, int blocks, const Int8Rows& x, int first, int tokens,
                                    float* out) {
  using Sum = BlockSum<Q>;
  std::ptrdiff_t start[tile_tokens];  // of each token, in blocks
  for (int t = 0; t < tile_tokens; ++t) start[t] = tile_token(first, t, tokens) * x.stride;
  Floats totals[tile_tokens][2] = {};
  for (int block = 0; block < blocks; ++block) {
    const int position = Int8Rows::position(block, blocks);
    const std::int8_t* values = x.values + Int8Rows::value_index(position);
    Ints sums[tile_tokens][2];
#pragma GCC unroll 8
    for (int t = 0; t < tile_tokens; ++t) sums[t][0] = sums[t][1] = Sum::begin(x.offsets[start[t] + position]);
#pragma GCC unroll 8
    for (int word = 0; word < 8; ++word) {
      const Ints left = load(strip[block].words[word]), right = load(strip[block].words[word] + lanes);
#pragma GCC unroll 8
      for (int t = 0; t < tile_tokens; ++t) {
        std::int32_t four = 0;
        std::memcpy(&four, values + 32 * start[t] + word / 4 * 64 + word % 4 * 4, 4);
        sums[t][0] = Sum::step(sums[t][0], left, splat(four));
        sums[t][1] = Sum::step(sums[t][1], right, splat(four));
        // Pins the order of the additions, which g++ would otherwise put off, keeping every product in memory.
        asm("" : "+v"(sums[t][0]), "+v"(sums[t][1]));
      }
    }
#pragma GCC unroll 8
    for (int t = 0; t < tile_tokens; ++t) {
#pragma GCC unroll 2
      for (int side = 0; side < 2; ++side) {
        const Floats scale = load(strip[block].scales + side * lanes) * splat(x.scales[start[t] + position]);
        const Ints whole = Sum::end(sums[t][side], splat(x.offsets[start[t] + position]));
        totals[t][side] = fma(to_floats(whole), scale, totals[t][side]);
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

template <class Q>
PI_TARGET void panel_int8(RowList rows, int columns, const Int8Rows& x, int tokens, std::byte* scratch, float* out) {
  const int blocks = columns / 32, strips = divide_up(static_cast<int>(rows.size()), 2 * lanes);
  auto* panel = reinterpret_cast<PanelBlock*>(scratch);
  for (int strip = 0; strip < strips; ++strip) pack_strip<Q>(rows, strip * 2 * lanes, blocks, panel + strip * blocks);
  for (int first = 0; first < tokens; first += tile_tokens) {
    for (int strip = 0; strip < strips; ++strip) {
      multiply_tile<Q>(panel + strip * blocks, blocks, x, first, tokens, out + strip * 2 * lanes);
    }
  }
}
