// Turns the bytes of generated tokens into text that is safe to show. It holds back what may turn out to be part of a
// character or of a stop string, so the output is valid UTF-8, and the same however the bytes were divided.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pi/text/unicode.hpp"

namespace pi::inline PI_ISA {

class ReplyStream {
 public:
  // The reply ends before the first stop string to be completed. Empty ones are ignored.
  explicit ReplyStream(std::vector<std::string> stop_strings = {}) : stop_strings_(std::move(stop_strings)) {
    std::erase(stop_strings_, "");
    for (std::string& stop : stop_strings_) stop = detail::to_valid_utf8(stop);
  }

  // Returns the text that these bytes settle; nothing once the stream has stopped.
  std::string push(std::string_view bytes) {
    if (stopped_) return {};
    const std::string unread = std::exchange(partial_, {}).append(bytes);
    detail::for_each_character(unread, [&](std::int32_t code_point, std::string_view character) {
      if (code_point == detail::Character::incomplete) {
        partial_ = character;
      } else {
        append(code_point == detail::Character::invalid ? "\uFFFD" : character);
      }
    });
    return release(stopped_ ? 0 : longest_stop_prefix());
  }

  // Returns what was held back. Call it when generation ends.
  std::string finish() {
    if (!std::exchange(partial_, {}).empty()) append("\uFFFD");
    return release(0);
  }

  // Whether a stop string has appeared.
  bool stopped() const { return stopped_; }

 private:
  void append(std::string_view character) {
    if (stopped_) return;
    held_ += character;
    std::size_t longest = 0;
    for (const std::string& stop : stop_strings_) {
      if (held_.ends_with(stop)) longest = std::max(longest, stop.size());
    }
    held_.resize(held_.size() - longest);
    stopped_ = longest > 0;
  }

  // The size of the longest end of the held text that begins a stop string.
  std::size_t longest_stop_prefix() const {
    std::size_t longest = 0;
    for (const std::string_view stop : stop_strings_) {
      for (std::size_t size = std::min(stop.size(), held_.size()); size > longest; --size) {
        if (held_.ends_with(stop.substr(0, size))) longest = size;
      }
    }
    return longest;
  }

  std::string release(std::size_t keep) {
    std::string text = held_.substr(0, held_.size() - keep);
    held_.erase(0, text.size());
    return text;
  }

  std::vector<std::string> stop_strings_;
  std::string partial_;  // the start of a character
  std::string held_;     // whole characters, not yet released
  bool stopped_ = false;
};

}  // namespace pi::inline PI_ISA
