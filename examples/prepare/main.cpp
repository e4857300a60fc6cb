// pi-prepare: profiles a model, and writes it with its neurons sorted, hottest first.
#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/command_line.hpp"
#include "common/console.hpp"
#include "pi/prepare/calibration.hpp"
#include "pi/prepare/profiler.hpp"
#include "pi/prepare/writer.hpp"
#include "pi/text/text_file.hpp"

namespace pi::programs {
namespace {

struct PrepareFlags {
  ModelFlags model;
  std::string output;
  std::optional<std::string> text;
  std::optional<int> tokens;
};

void declare(CLI::App& app, PrepareFlags& flags) {
  app.add_option("-o,--output", flags.output, "The file to write")->required();
  app.add_option("--text", flags.text, "Text like that which the model will see; by default, the model writes some");
  app.add_option("--tokens", flags.tokens, "The most to profile on; by default 16384 of a text, or 4096 written")
      ->check(between(64, 1e9));
  add_model_flags(app, flags.model);
}

// Windows from all over a long text represent it better than its start does.
std::vector<std::vector<Token>> spread_windows(const std::vector<Token>& text, int most) {
  if (std::ssize(text) <= most) return {text};
  const int count = detail::divide_up(most, 512), size = most / count;
  print_notice(
      fmt::format("profiling on {} of the text's {} tokens; --tokens sets how many", count * size, text.size()));
  std::vector<std::vector<Token>> windows;
  for (int index = 0; index < count; ++index) {
    const auto first = text.begin() + std::ssize(text) / count * index;
    windows.emplace_back(first, first + size);
  }
  return windows;
}

void refuse_overwriting_source(const std::filesystem::path& source, const std::filesystem::path& output) {
  std::error_code ignored;
  const auto is_output = [&](const auto& path) { return std::filesystem::equivalent(path, output, ignored); };
  const std::filesystem::directory_iterator files(source, ignored);
  const bool is_folder_of_one = !std::filesystem::exists(source / "config.json", ignored);
  const auto is_read = [&](const auto& file) {
    return is_output(file) && (is_folder_of_one || file.path().extension() != ".gguf");
  };
  if (is_output(source) || std::any_of(begin(files), end(files), is_read)) {
    throw Error("{}: the output would replace a file that it is made from", output.string());
  }
}

int prepare(const PrepareFlags& flags) {
  OutputFile file(flags.output);
  const std::string text = flags.text ? read_text_file(*flags.text) : "";
  if (flags.text) refuse_overwriting_source(*flags.text, flags.output);
  if (flags.text && text.empty()) throw Error("{}: the calibration text is empty", *flags.text);
  ModelFlags source = flags.model;
  source.model = locate(source);
  refuse_overwriting_source(source.model, flags.output);

  const Model model = load(source);
  const Progress progress = show_progress();
  const auto texts = flags.text ? spread_windows(model.tokenizer().encode(text), flags.tokens.value_or(16384))
                                : write_calibration_texts(model, flags.tokens.value_or(4096), progress);
  for (const auto& notice : write_prepared(file, model, profile(model, texts, progress), {.progress = progress})) {
    print_notice(notice);
  }
  print_line(fmt::format("wrote {} ({})", flags.output, format_bytes(file.size())));
  return 0;
}

}  // namespace
}  // namespace pi::programs

int main(int argc, char** argv) {
  using namespace pi::programs;
  return run_program<PrepareFlags>("pi-prepare", "Profile a model, and write it with its hottest neurons first.",
                                   {argv, argv + argc}, declare, prepare);
}
