// pi-translate: runs T5, an architecture that the library does not have.
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/command_line.hpp"
#include "common/console.hpp"
#include "custom_stack/greedy.hpp"
#include "custom_stack/pieces.hpp"
#include "pi/cuda/queue.hpp"
#include "pi/runtime/load.hpp"

namespace pi::programs {
namespace {

struct TranslateFlags {
  ModelFlags model{.model = "google-t5/t5-small"};
  std::string prompt;
};

void declare(CLI::App& app, TranslateFlags& flags) {
  app.add_option("-p,--prompt", flags.prompt, "Such as \"translate English to German: Good morning.\"")->required();
  add_model_flags(app, flags.model);
}

Model load_t5(Checkpoint checkpoint, const ModelFlags& flags, int sequences) {
  const auto load_on = [&]<Device D>() {
    Model model =
        pi::load<t5::T5<AnyQuant, D>>(std::move(checkpoint), placement_policy(flags), load_options(flags, sequences));
    print_summary(model, flags);
    return model;
  };
#ifdef PI_WITH_CUDA
  if (wants_gpu(flags)) return load_on.operator()<Cuda>();
#endif
  return load_on.operator()<Cpu>();
}

int run(const TranslateFlags& flags) {
  wants_gpu(flags.model);
  const Model model = load_t5(open_checkpoint(locate(flags.model)), flags.model, 1);
  const t5::Pieces pieces(model.metadata());
  const t5::Tokens input = pieces.encode(flags.prompt);
  if (input.size() == 1) throw Error("the prompt is empty");
  if (std::ssize(input) > model.context()) {
    throw Error("the prompt has {} tokens, and the context holds {}", input.size(), model.context());
  }
  Session session(model);
  const t5::Translation translation = t5::translate(session, {&input, 1}).front();
  print_result(pieces.decode(translation.output) + "\n");
  if (!translation.ended)
    print_notice(fmt::format("the translation was cut off at {} tokens", translation.output.size()));
  return 0;
}

}  // namespace
}  // namespace pi::programs

int main(int argc, char** argv) {
  using namespace pi::programs;
  return run_program<TranslateFlags>("pi-translate", "Translate with T5.", {argv, argv + argc}, declare, run);
}
