// Biased attention, cross-attention and a stack with two entries, through the T5 example on a synthetic model.
#include <set>

#include "../../examples/custom_stack/greedy.hpp"
#include "support/models.hpp"
#include "support/tiny_t5.hpp"

namespace pi::test {
namespace {

template <Device D = Cpu>
Model load_t5(const TinyT5& tiny, const AnyPolicy& policy = HottestFirst{}, const LoadOptions& options = {}) {
  const TemporaryFolder folder;
  return load<t5::T5<AnyQuant, D>>(make_device<D>(), open_checkpoint(tiny.save(folder.path())), policy, options);
}

t5::Tokens t5_tokens(int count, std::uint32_t seed) {
  t5::Tokens tokens = some_tokens(count, seed);
  for (Token& token : tokens) token %= TinyT5::vocabulary;
  return tokens;
}

Numbers expected_logits(const TinyT5& tiny, const t5::Translation& translation) {
  t5::Tokens decoded{translation.start};
  decoded.insert(decoded.end(), translation.output.begin(), translation.output.end() - 1);
  return tiny.logits(translation.input, decoded);
}

// Of the rows that want them.
Numbers logits_of(Session& session, std::span<const Row> rows) {
  Numbers logits(std::ranges::count_if(rows, &Row::wants_logits), TinyT5::vocabulary);
  int next = 0;
  session.run(rows, [&](int /*row*/, std::span<const float> values) { logits.row(next++) = as_row(values); });
  return logits;
}

constexpr double t5_tolerance = 0.01;  // the cache is F16, and so are a GPU's tensor cores

DEVICE_TEST_CASE("T5 matches its equations, with any share on the device") {
  const TinyT5 tiny;
  const t5::Translation translation{t5_tokens(53, 1), t5_tokens(40, 2)};
  const Numbers expected = expected_logits(tiny, translation);
  for (const double share : {1.0, 0.4, 0.0}) {
    Session session(load_t5<D>(tiny, share_of_everything(share)));
    CHECK(error(logits_of(session, translation.rows()), expected) < t5_tolerance);
  }
}

DEVICE_TEST_CASE("passes of one shape and different entries are not confused") {
  const TinyT5 tiny;
  Session session(load_t5<D>(tiny));
  for (std::uint32_t seed = 0; seed < 8; seed += 2) {  // enough for each to be captured, and replayed
    const t5::Translation translation{t5_tokens(3, seed), t5_tokens(4, seed + 1)};
    std::vector<Row> rows = translation.rows();
    for (Row& row : std::span(rows).first(6)) row.wants_logits = false;
    session.run(std::span(rows).first(6));
    CHECK(error(logits_of(session, std::span(rows).last(1)), expected_logits(tiny, translation).bottomRows(1)) <
          t5_tolerance);
  }
}

DEVICE_TEST_CASE("inputs that are translated side by side each get their greedy output") {
  const TinyT5 tiny;
  std::vector<t5::Tokens> inputs;
  for (const int length : {9, 1, 30, 4, 64, 2, 17}) inputs.push_back(t5_tokens(length, length));
  Session session(load_t5<D>(tiny, HottestFirst{}, {.sequences = 3}));
  const std::vector<t5::Translation> translations = t5::translate(session, inputs);
  REQUIRE(translations.size() == inputs.size());
  std::set<Token> said;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const t5::Translation& translation = translations[index];
    said.insert(translation.output.begin(), translation.output.end());
    CHECK(translation.input == inputs[index]);
    CHECK(translation.ended == (translation.output.back() == 1));
    const Numbers logits = expected_logits(tiny, translation);
    for (int at = 0; at < logits.rows(); ++at)
      CHECK(logits(at, translation.output[at]) > logits.row(at).maxCoeff() - 0.03);
  }
  CHECK(said.size() > 8);  // one token for everything would hide a mix-up
}

TEST_CASE("rows that see one another stay in one pass") {
  const TinyT5 tiny;
  Session session(load_t5(tiny, HottestFirst{}, {.context = 600, .sequences = 2}));
  const t5::Translation first{t5_tokens(480, 1)}, second{t5_tokens(50, 2), t5_tokens(3, 3)};
  std::vector<Row> rows;
  first.add_encoder_rows(rows, 0);
  second.add_encoder_rows(rows, 600);  // a pass of 512 would end among these
  for (int at = 0; at < 3; ++at) rows.push_back(second.decoder_row(at, 600));
  CHECK(error(logits_of(session, rows), expected_logits(tiny, second)) < t5_tolerance);
  CHECK_REFUSED(session.run(t5::Translation{t5_tokens(513, 1)}.rows()),
                "513 rows see one another, and a pass holds only 512");
}

TEST_CASE("rows that a stack cannot run are refused") {
  Session session(load_t5(TinyT5()));
  const auto run = [&](const Row& row) { session.run({&row, 1}); };
  CHECK_REFUSED(run({.visible = {0, 1}, .source = {0, 65}}), "has the source [0, 65), in a cache of 64 slots");
  CHECK_REFUSED(run({.visible = {0, 1}, .source = {2, 1}}), "has the source [2, 1)");
  CHECK_REFUSED(run({.visible = {0, 1}, .entry = 2}), "no entry 2");
  CHECK_REFUSED(run({.visible = {0, 1}, .wants_logits = true, .entry = t5::encoder_entry}), "the entry 1 gives none");
}

TEST_CASE("variants of T5 are refused by name") {
  const auto load_with = [](const char* key, const nlohmann::json& value) {
    TinyT5 tiny;
    tiny.config[key] = value;
    return load_t5(tiny);
  };
  CHECK_REFUSED(load_with("model_type", "mt5"), "\"mt5\", not t5");
  CHECK_REFUSED(load_with("feed_forward_proj", "gated-gelu"), "\"gated-gelu\" is not supported");
  CHECK_REFUSED(load_with("tie_word_embeddings", false), "without tie_word_embeddings");
  CHECK_REFUSED(load_with("relative_attention_max_distance", 4), "8 position buckets that reach 4");
  CHECK_REFUSED(load_with("num_decoder_layers", 2), "nothing in this architecture reads the tensor \"dec.blk.2");
}

}  // namespace
}  // namespace pi::test
