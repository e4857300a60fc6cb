// pi-chat: one reply to a prompt, or a conversation.
#include <optional>
#include <string>

#include "chat/terminal.hpp"
#include "common/command_line.hpp"
#include "common/console.hpp"
#include "pi/runtime/chat.hpp"
#include "pi/text/text_file.hpp"

namespace pi::programs {
namespace {

struct ChatFlags {
  ModelFlags model{.model = "HuggingFaceTB/SmolLM2-360M-Instruct"};
  std::optional<std::string> prompt, file, system;
  bool raw = false, dry_run = false;
  GenerateOptions generation;
};

void declare(CLI::App& app, ChatFlags& flags) {
  auto* prompt = app.add_option("-p,--prompt", flags.prompt, "Reply to this and exit");
  app.add_option("-f,--file", flags.file, "Read the prompt from a file")->excludes(prompt);
  auto* system = app.add_option("--system", flags.system, "The system message");
  app.add_flag("--raw", flags.raw, "Continue the text, with no chat template")->excludes(system);
  app.add_option("-n,--max-tokens", flags.generation.max_tokens, "The longest reply; -1 for no limit")
      ->check(between(-1, 1e9));
  app.add_option("--stop", flags.generation.stop_strings, "End the reply before this text; may be repeated")
      ->take_all();
  app.add_flag("--ignore-eos", flags.generation.ignore_end, "Never let the model end its reply");
  app.add_flag("--dry-run", flags.dry_run, "Print the placement, the memory and the predicted rate, and exit");
  add_model_flags(app, flags.model);

  SamplerOptions& sampling = flags.generation.sampling;
  app.option_defaults()->group("Sampling")->always_capture_default();
  app.add_option("--temp", sampling.temperature, "0 always takes the likeliest token")->check(between(0, 100));
  app.add_option("--top-k", sampling.top_k, "Keep this many tokens; 0 for all")->check(between(0, 1e9));
  app.add_option("--top-p", sampling.top_p, "Keep the likeliest tokens up to this probability")->check(between(0, 1));
  app.add_option("--min-p", sampling.min_p, "Keep tokens this likely, relative to the likeliest")->check(between(0, 1));
  app.add_option("--repeat-penalty", sampling.repeat_penalty, "Above 1, discourages recent tokens")
      ->check(between(0.01, 100));
  app.add_option("--repeat-last-n", sampling.repeat_window, "How many tokens are recent")->check(between(0, 1e9));
  app.add_option("-s,--seed", sampling.seed, "For a reply that repeats")->check(between(0, 0x1p64));
}

void print_statistics(const Reply& reply) {
  const auto rate = [](auto tokens, double seconds) {
    return tokens > 0 && seconds > 0 ? fmt::format(", {:.1f} tokens/s", static_cast<double>(tokens) / seconds) : "";
  };
  if (reply.finish == Finish::context_full) print_notice("the reply filled the context; -c sets a longer one");
  if (reply.finish == Finish::stopped) print_notice("stopped");
  if (reply.tokens.empty()) return;
  print_line(fmt::format("[prompt: {} tokens{}; reply: {} tokens{}]", reply.prompt_tokens,
                         rate(reply.prompt_tokens, reply.prompt_seconds), reply.tokens.size(),
                         rate(std::ssize(reply.tokens) - 1, reply.generation_seconds)));
}

// Answers messages: in a conversation, or, with no template, each on its own.
class Responder {
 public:
  Responder(const Model& model, const ChatFlags& flags) : options_(flags.generation) {
    if (options_.max_tokens == -1) options_.max_tokens.reset();
    if (!flags.raw && (flags.system || chat_template_of(model))) {
      chat_.emplace(model, ChatOptions{.system = flags.system});
      return;
    }
    if (!flags.raw) print_notice("the model has no chat template, so it continues the text");
    session_.emplace(model);
  }

  Finish answer(const std::string& message) {
    const Interruption interruption;
    options_.stop = interruption.token();
    const ChatReply reply = chat_ ? chat_->reply(message, options_, print_result)
                                  : ChatReply{generate(*session_, message, options_, print_result)};
    print_result("\n");
    if (reply.dropped_turns > 0) {
      print_notice(
          fmt::format("the oldest {} of the conversation's turns had to go, to fit the context", reply.dropped_turns));
    }
    print_statistics(reply);
    return reply.finish;
  }

  void clear() {
    if (chat_) chat_->clear();
  }

 private:
  GenerateOptions options_;
  std::optional<Chat> chat_;
  std::optional<Session> session_;
};

bool is_blank(const std::string& text) { return text.find_first_not_of(" \t\r\n") == std::string::npos; }

void converse(Responder& responder) {
  MessageReader reader;
  if (reader.is_interactive()) {
    print_line("Ctrl-C stops a reply, /clear starts afresh, and Ctrl-D or /exit ends. End a line with \\ to go on.");
  }
  for (auto message = reader.next(); message && message != "/exit"; message = reader.next()) {
    try {
      if (message == "/clear") {
        responder.clear();
      } else if (!is_blank(*message)) {
        responder.answer(*message);
      }
    } catch (const Error& error) {
      if (!reader.is_interactive()) throw;
      print_line(fmt::format("pi-chat: {}", error.what()));  // the conversation is intact
    }
  }
}

int chat(const ChatFlags& flags) {
  if (flags.dry_run) {
    print_dry_run(flags.model);
    return 0;
  }
  std::optional<std::string> prompt = flags.prompt;
  if (flags.file) {
    prompt = read_text_file(*flags.file);
    prompt->erase(prompt->find_last_not_of(flags.raw ? "\n" : " \t\n") + 1);  // editors end a file with a newline
  }
  if (prompt && !flags.raw && is_blank(*prompt)) throw Error("the prompt is empty");
  Responder responder(load(flags.model), flags);
  if (prompt) return responder.answer(*prompt) == Finish::stopped ? 128 + SIGINT : 0;
  converse(responder);
  return 0;
}

}  // namespace
}  // namespace pi::programs

int main(int argc, char** argv) {
  using namespace pi::programs;
  return run_program<ChatFlags>("pi-chat", "Chat with a language model.", {argv, argv + argc}, declare, chat);
}
