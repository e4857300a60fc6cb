// A conversation in the model's own chat template. Earlier turns stay in the session's cache.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "pi/runtime/generate.hpp"
#include "pi/text/chat_template.hpp"

namespace pi::detail::inline PI_ISA {

// The length to which a conversation of `size` tokens is cut, to leave room for a reply. Dropping a turn means reading
// all later ones again, so enough go at once to make that rare.
inline int prompt_target(std::ptrdiff_t size, int context, const GenerateOptions& options) {
  const int room = context - std::min(options.max_tokens.value_or(context), context / 4);
  return size > room ? room * 3 / 4 : room;
}

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

inline std::optional<ChatTemplate> chat_template_of(const Model& model) {
  return ChatTemplate::from(model.metadata(), model.tokenizer());
}

// The prompt for the next reply to these messages.
inline std::vector<Token> encode_chat(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                                      std::span<const Message> messages) {
  const std::string text = chat_template.render(messages);
  std::vector<Token> tokens = tokenizer.encode(text, {.add_special = true});
  // A tokenizer that closes each text with EOS would end the reply before it began.
  if (!tokens.empty() && tokens.back() == tokenizer.eos() && !text.ends_with(tokenizer.name(tokens.back())))
    tokens.pop_back();
  return tokens;
}

struct ChatOptions {
  std::optional<std::string> system;          // without it, the template's own default applies
  std::optional<ChatTemplate> chat_template;  // in place of the model's; see read_chat_template()
  DraftOptions drafting;
};

struct ChatReply : Reply {
  int dropped_turns = 0;  // the oldest, forgotten to make room for this one
};

class Chat {
 public:
  explicit Chat(const Model& model, const ChatOptions& options = {})
      : template_(choose_template(model, options)), session_(model), drafter_(model, options.drafting) {
    if (options.system) messages_.push_back({"system", *options.system});
    preamble_ = std::ssize(messages_);
  }

  // If this throws, the conversation is as it was.
  ChatReply reply(std::string message, const GenerateOptions& options = {}, const TextSink& sink = {}) {
    std::vector<Message> messages = messages_;
    messages.push_back({"user", std::move(message)});
    std::vector<Token> prompt = encode(messages);
    int dropped = 0;
    const int target = detail::prompt_target(std::ssize(prompt), session_.model().context(), options);
    for (; std::ssize(prompt) > target && std::ssize(messages) > preamble_ + 1; ++dropped) {
      messages.erase(messages.begin() + preamble_, messages.begin() + preamble_ + 2);
      prompt = encode(messages);
    }
    GenerateOptions generation = options;
    if (!template_.stop_string().empty()) generation.stop_strings.push_back(template_.stop_string());
    ChatReply reply{generate(session_, drafter_, prompt, generation, sink)};
    if (reply.finish == Finish::stopped && reply.tokens.empty()) return reply;
    reply.dropped_turns = dropped;
    messages.push_back({"assistant", reply.text});
    messages_ = std::move(messages);
    return reply;
  }

  std::span<const Message> messages() const { return messages_; }
  const Session& session() const { return session_; }

  // Forgets all but the system message.
  void clear() { messages_.resize(preamble_); }

 private:
  static ChatTemplate choose_template(const Model& model, const ChatOptions& options) {
    auto chosen = options.chat_template ? options.chat_template : chat_template_of(model);
    if (!chosen) model.internals().inventory().refuse("the model has no chat template");
    return *std::move(chosen);
  }

  std::vector<Token> encode(std::span<const Message> messages) const {
    return encode_chat(template_, session_.model().tokenizer(), messages);
  }

  ChatTemplate template_;
  Session session_;
  Drafter drafter_;
  std::vector<Message> messages_;
  std::ptrdiff_t preamble_ = 0;
};

}  // namespace pi::inline PI_ISA
