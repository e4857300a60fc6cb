// Drafts change how many passes a reply takes, and nothing else.
#include "support/models.hpp"
#include "support/puppet.hpp"
#include "support/scripted.hpp"

namespace pi::test {
namespace {

// It agrees with the model about half of the time.
Checkpoint sibling_of(Checkpoint model) {
  const Numbers head = values_of(model, "output.weight");
  set_values(model, "output.weight", head + random_numbers(head.rows(), head.cols(), 99, 0.08));
  return model;
}

// What the cache holds must be the sequence, and must give what a fresh one gives.
void check_cache(Session& session, std::vector<Token> prompt, const Reply& reply) {
  prompt.insert(prompt.end(), reply.tokens.begin(), reply.tokens.end() - 1);
  CHECK(std::ranges::equal(session.tokens(), prompt));
  prompt.resize(std::min<std::size_t>(prompt.size() + 1, session.model().context()), 7);
  CHECK(error(as_row(session.read(prompt)), as_row(Session(session.model()).read(prompt))) < 3e-3);
}

// Each token must be the one that the model draws in a pass of its own, or lose to it by no more than rounding.
void check_same(const Model& model, const std::vector<Token>& prompt, const GenerateOptions& options,
                const std::vector<Token>& tokens) {
  Session session(model);
  detail::ReplyWriter writer(model, prompt, options, {});
  for (const Token token : tokens) {
    const auto given = session.read(writer.sequence());
    std::vector<float> logits(given.begin(), given.end());
    logits[token] += model.on_gpu() ? 0.02F : 0.002F;
    writer.take(logits);
    REQUIRE(writer.sequence().back() == token);
  }
}

DEVICE_TEST_CASE("a drafted reply is the model's own, greedy or sampled, dense or sparse") {
  for (const TinyLlama& kind : {TinyLlama{}, TinyLlama{.relu = true, .by_neuron = true}}) {
    const D device = make_device<D>();
    const Model model = load_llama(kind.checkpoint(), HottestFirst{0.5}, {.sessions = 2}, device);
    const Model draft = load_llama(sibling_of(kind.checkpoint()), HottestFirst{}, {}, device);
    const std::vector<Token> prompt = some_tokens(9);
    for (const float temperature : {0.0F, 1.0F}) {
      const GenerateOptions options{.max_tokens = 40,
                                    .sampling = {.temperature = temperature, .seed = 3, .frequency_penalty = 0.5F},
                                    .ignore_eos = true};
      Session session(model);
      Drafter none(model, {.length = 0});
      CHECK(generate(session, none, prompt, options).passes == 39);
      for (const int length : {1, 4, 15}) {
        Drafter drafter(model, {.model = draft, .length = length, .adapts = false});
        const Reply reply = generate(session, drafter, prompt, options);
        check_same(model, prompt, options, reply.tokens);
        CHECK(reply.passes + reply.accepted == 39);
        CHECK(reply.accepted > 8);
        CHECK(reply.accepted < reply.drafted);
        check_cache(session, prompt, reply);
      }
    }
  }
}

TEST_CASE("a predictor's neurons are chosen for each token of a draft") {
  const Model model = load_llama(TinyLlama{.predictor = true}.checkpoint(), HottestFirst{0.5});
  const GenerateOptions options{.max_tokens = 30, .sampling = {.temperature = 0}, .ignore_eos = true};
  Session session(model);
  Drafter itself(model, {.model = model, .lookup = false, .length = 9, .adapts = false});
  const Reply reply = generate(session, itself, some_tokens(4), options);
  check_same(model, some_tokens(4), options, reply.tokens);
  CHECK(reply.passes == 3);
}

TEST_CASE("drafted tokens follow the model's distribution, and not the draft's") {
  constexpr int replies = 1500, kept = 3;
  const Checkpoint checkpoint = TinyLlama{.width = 64, .neurons = 64, .layers = 1, .rows = 260}.checkpoint();
  const Model model = load_llama(checkpoint, HottestFirst{}, {}, Cpu({.threads = 1}));
  const Model draft = load_llama(sibling_of(checkpoint), HottestFirst{}, {}, Cpu({.threads = 1}));
  using Text = std::vector<Token>;
  const Text prompt = some_tokens(3);

  // The chance of each reply of three tokens, from the equations.
  const auto distribution = [&](const Checkpoint& weights) {
    std::map<Text, double> chances{{prompt, 1}};
    for (int step = 0; step < 3; ++step) {
      for (const auto& [text, chance] : std::exchange(chances, {})) {
        Eigen::ArrayXd likelihoods = reference::llama(weights, text).logits.bottomRows(1).transpose().array().exp();
        likelihoods[2] = 0;  // the end of a turn
        Eigen::ArrayXd sorted = likelihoods;
        std::ranges::sort(std::span(sorted.data(), sorted.size()), std::greater());
        for (Token token = 0; token < likelihoods.size(); ++token) {
          Text longer = text;
          longer.push_back(token);
          if (likelihoods[token] >= sorted[kept - 1])
            chances[longer] = chance * likelihoods[token] / sorted.head(kept).sum();
        }
      }
    }
    return chances;
  };

  std::map<Text, int> seen;
  Session session(model);
  Drafter drafter(model, {.model = draft, .adapts = false});
  int accepted = 0, drafted = 0;
  for (std::uint64_t seed = 0; seed < replies; ++seed) {
    const Reply reply = generate(session, drafter, prompt,
                                 {.max_tokens = 3, .sampling = {1, kept, 1, 0, 1, 0, seed}, .ignore_eos = true});
    Text text = prompt;
    text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());
    ++seen[text], accepted += reply.accepted, drafted += reply.drafted;
  }
  const auto chi_squared = [&](const std::map<Text, double>& chances) {
    double sum = 0;
    for (const auto& [text, chance] : chances) sum += std::pow(seen[text] - replies * chance, 2) / (replies * chance);
    return sum;
  };
  CHECK(accepted > drafted / 4);
  CHECK(accepted < drafted * 9 / 10);
  CHECK(seen.size() <= 27);
  constexpr double one_in_a_thousand = 54.05;  // with 26 degrees of freedom
  CHECK(chi_squared(distribution(checkpoint)) < one_in_a_thousand);
  CHECK(chi_squared(distribution(sibling_of(checkpoint))) > one_in_a_thousand);
}

DEVICE_TEST_CASE("a reply that ends among accepted draft tokens leaves the cache right") {
  const Model model = load_llama<D>(TinyLlama{.context = 30}.checkpoint(), HottestFirst{0.5}, {.sessions = 2});
  const std::vector<Token> prompt = some_tokens(9);
  Session session(model);
  Drafter none(model, {.length = 0}), drafter(model, {.model = model, .lookup = false, .adapts = false});
  GenerateOptions letters{.sampling = {.temperature = 0, .frequency_penalty = 50}, .ignore_eos = true};
  for (char letter = 'A'; letter <= 'z'; ++letter) letters.sampling.biases.emplace_back(token_of(letter), 40);
  const std::string text = generate(session, none, prompt, letters).text;
  REQUIRE(text.size() == 22);

  const auto ends = [&](const GenerateOptions& options, Finish finish, std::size_t size, const TextSink& sink = {}) {
    session.clear();
    const Reply reply = generate(session, drafter, prompt, options, sink);
    CHECK(reply.finish == finish);
    CHECK(reply.text == text.substr(0, size));
    CHECK(reply.accepted >= 3);
    check_cache(session, prompt, reply);
  };
  ends(letters, Finish::context_full, 22);
  GenerateOptions options = letters;
  options.max_tokens = 12;
  ends(options, Finish::max_tokens, 12);
  options.stop_strings = {text.substr(3, 2)};
  ends(options, Finish::stop_string, 3);
  std::stop_source source;
  options = letters, options.stop = source.get_token();
  ends(options, Finish::stopped, 5, [&](std::string_view part) {
    if (part == text.substr(4, 1)) source.request_stop();
  });
}

TEST_CASE("a text that repeats is drafted from itself, by default") {
  CHECK(detail::look_up(std::vector{1, 2, 3, 9, 2, 4, 1, 2}).next == 3);  // the longest
  CHECK(detail::look_up(std::vector{1, 2, 3, 1, 2, 4, 1, 2}).next == 4);  // the latest
  CHECK(detail::look_up(std::vector{1, 2, 3}).length == 0);
  CHECK(detail::look_up(std::vector(20, 5)).length == detail::NgramMatch::longest);

  const std::vector<Token> chain(says_cafe.begin(), says_cafe.end() - 1);
  Session session(load_llama(scripted(chain)));
  const Reply reply = generate(session, "x", {.max_tokens = 96});
  CHECK(reply.accepted > 0);
  CHECK(reply.accepted == reply.drafted);
  for (std::size_t at = 0; at < reply.tokens.size(); ++at) CHECK(reply.tokens[at] == chain[at % chain.size()]);
}

TEST_CASE("a draft model catches up with a long prompt a pass at a time, so a reply can be stopped meanwhile") {
  const auto draft = std::make_shared<Puppet>(1);
  std::stop_source source;
  int draft_passes = 0;
  draft->before_pass = [&](auto /*rows*/) {
    ++draft_passes;
    source.request_stop();
  };
  Session session(Model(std::make_shared<Puppet>(1)));
  Drafter drafter(session.model(), {.model = Model(draft), .adapts = false});
  const std::vector<Token> prompt = Puppet::prompt(150, 1);
  CHECK(generate(session, drafter, prompt, {.stop = source.get_token()}).finish == Finish::stopped);
  CHECK(draft_passes == 1);
  const Reply reply = generate(session, drafter, prompt, {.max_tokens = 30});
  CHECK(reply.tokens == Puppet::reply_to(prompt, 30));
  CHECK(reply.accepted > 20);
}

DEVICE_TEST_CASE("with no clock, a lone request repeats exactly") {
  const Checkpoint checkpoint = TinyLlama{.format = format_of<Q4_0>}.checkpoint();
  const D device = make_device<D>();
  const Model model = load_llama(checkpoint, HottestFirst{0.5}, {.measure = true, .deterministic = true}, device);
  CHECK(model.machine().host_bandwidth == Machine().host_bandwidth);
  Scheduler scheduler(model, {.drafting = {.model = load_llama(scripted(says_cafe), HottestFirst{}, {}, device)}});
  const auto reply = [&] {
    return scheduler
        .submit(some_tokens(40), {.max_tokens = 60, .sampling = {.seed = 1}, .ignore_eos = true, .logprobs = 0})
        .get();
  };
  const Reply first = reply(), second = reply();
  CHECK(first.drafted == second.drafted);
  const auto value = [](const Logprobs& logprobs) { return logprobs.chosen.log_probability; };
  CHECK(std::ranges::equal(first.logprobs, second.logprobs, {}, value, value));
}

TEST_CASE("a useless draft is given up") {
  const Model model = load_llama(TinyLlama{}.checkpoint());
  Session session(model);
  Drafter drafter(model, {.model = load_llama(scripted(says_cafe)), .lookup = false});
  const GenerateOptions options{.max_tokens = 120, .sampling = {.seed = 1}, .ignore_eos = true};
  generate(session, drafter, some_tokens(4), options);
  CHECK(generate(session, drafter, some_tokens(4), options).drafted < 20);
}

TEST_CASE("the cost of a draft token is learnt from the passes, and forgotten when there are none") {
  for (const double slope : {0.02, 0.9}) {
    detail::PassCosts costs(0.2);
    costs.add(0, 3);  // the first is slow
    for (int pass = 0; pass < 300; ++pass) costs.add(pass % 8, 0.05 * (1 + slope * (pass % 8)));
    CHECK(std::abs(costs.slope() - slope) < 0.1 * slope + 0.01);
    CHECK(costs.plain_seconds() == doctest::Approx(0.05).epsilon(0.005));
    for (int pass = 0; pass < 400; ++pass) costs.add(0, 0.05);
    CHECK(costs.slope() == doctest::Approx(0.2).epsilon(0.01));
  }
}

TEST_CASE("the PCIe lane's share of several tokens' neurons gives both lanes the same time") {
  detail::ColdRates rates{};
  rates.fill(1);
  CHECK(detail::link_share_of_chosen(1, 0.4, rates) == doctest::Approx(0.4));
  CHECK(detail::link_share_of_chosen(5, 0.5, rates) == doctest::Approx(2.0 / 3));  // the CPU's rows cost 1 + 4 / 4
  CHECK(detail::link_share_of_chosen(8, 0, rates) == doctest::Approx(0));
  CHECK(detail::link_share_of_chosen(8, 1, rates) == 1);
  std::fill(rates.begin() + 4, rates.end(), 0);
  CHECK(detail::link_share_of_chosen(1, 0.5, rates) == doctest::Approx(1.0 / 8));
  CHECK(detail::link_share_for(1, 0.3, {0.2, 0.5, 0.7}) == 0.3);
  CHECK(detail::link_share_for(4, 0.3, {0.2, 0.5, 0.7}) == 0.3);
  CHECK(detail::link_share_for(2, 0.3, {0.45, 0.5, 0.7}) == doctest::Approx(0.35));
  CHECK(detail::link_share_for(5, 0.3, {0.2, 0.5, 0.7}) == doctest::Approx(0.35));
  CHECK(detail::link_share_for(16, 0.3, {0.2, 0.5, 0.7}) == 0.7);
  CHECK(detail::link_share_for(17, 0.3, {0.2, 0.5, 0.7}) == 1);
}

DEVICE_TEST_CASE("a draft with another vocabulary is refused, and one with other padding is not") {
  const TemporaryFolder folder;
  const fs::path target = save(TinyLlama{}.checkpoint(), folder / "target.gguf");
  const auto with_draft = [&](const Checkpoint& draft) {
    return load_with_draft<Llama<AnyQuant, D>>(target, save(draft, folder / "draft.gguf"));
  };
  for (const int rows : {260, 300}) {
    const auto [model, draft] = with_draft(TinyLlama{.context = 40, .rows = rows}.checkpoint());
    Chat chat(model, {.drafting = {.model = draft, .adapts = false}});
    CHECK(chat.reply("x", {.max_tokens = 60, .ignore_eos = true}).drafted > 0);  // until its context is full
  }
  Checkpoint other = TinyLlama{}.checkpoint();
  auto tokens = other.metadata.get<std::vector<std::string>>("tokenizer.ggml.tokens");
  tokens[1] = "<start>";
  other.metadata.set("tokenizer.ggml.tokens", tokens);
  CHECK_REFUSED(with_draft(other), R"(another vocabulary: its token 1 is "<start>", and the model's is "<s>")");
  CHECK_REFUSED(Drafter(load_llama(TinyLlama{}.checkpoint()), {.model = load_llama(other)}), "another vocabulary");
  CHECK_REFUSED(Drafter(load_llama(other), {.length = 16}), "0 to 15");
}

TEST_CASE("a draft that leaves no room is refused") {
  const Costs costs = load_llama(TinyLlama{}.checkpoint()).costs();
  CHECK(resident_bytes(detail::place_whole_draft({}, costs, costs.bytes()), costs) == costs.bytes());
  CHECK_REFUSED(detail::place_whole_draft({}, costs, costs.bytes() - 1), "the draft leaves no room");
  const LoadOptions options{.vram = 1_GiB, .for_draft = 1_GiB};
  CHECK_REFUSED((dry_run<Llama<AnyQuant, Cpu>>(TinyLlama{}.checkpoint(), Balanced{}, options)),
                "the draft leaves no room");
}

GPU_TEST_CASE("a model and its draft keep within one budget, with a graph for each width") {
  const TemporaryFolder folder;
  const TinyLlama large{.format = format_of<F16>, .width = 1024, .neurons = 8192, .heads = 8, .layers = 4};
  const fs::path target = save(large.checkpoint(), folder / "target.gguf"),
                 small = save(TinyLlama{}.checkpoint(), folder / "draft.gguf");
  const Bytes driver = make_device<D>().memory_taken(), budget = driver + 200_MiB;
  const auto load_both = [&](const fs::path& draft) {
    return load_with_draft<Llama<AnyQuant, D>>(target, draft, Balanced{}, {.vram = budget, .threads = 4});
  };
  CHECK_REFUSED(load_both(target), "the draft leaves no room");
  const auto [model, draft] = load_both(small);
  Session session(model);
  for (int length = 0; length <= 15; ++length) {
    Drafter drafter(model, {.model = draft, .length = length, .adapts = false});
    CHECK(generate(session, drafter, some_tokens(3), {.max_tokens = 24, .ignore_eos = true}).tokens.size() == 24);
  }
  CHECK(model.peak_vram() <= budget);
  CHECK(model.peak_vram() > budget - 64_MiB);
}

}  // namespace
}  // namespace pi::test
