// The bar's line stays under 80 columns, since one that wraps cannot be redrawn.
#include "hub/progress.hpp"

#include <algorithm>
#include <utility>

namespace pi::programs::hub {

void Progress::update(Bytes done, Bytes fresh) {
  using namespace std::chrono_literals;
  constexpr Bytes width = 16;
  received_ += fresh;
  if (total_ == 0) return;
  if (terminal_) {
    if (Clock::now() - drawn_ < 100ms && done < total_) return;
    drawn_ = Clock::now();
    line_open_ = true;
    const std::string bar(static_cast<std::size_t>(done * width / total_), '#');
    log_ << fmt::format("\r[{:.<{}}] {}\x1b[K", bar, width, figures(done)) << std::flush;
  } else if (const Bytes tenths = done * 10 / total_; tenths > tenths_shown_) {
    tenths_shown_ = tenths;
    note(figures(done));
  }
}

void Progress::note(const std::string& line) {
  end_line();
  log_ << line << '\n' << std::flush;
}

std::string Progress::figures(Bytes done) const {
  const auto elapsed = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start_);
  const Bytes rate = received_ * 1000 / std::max<Bytes>(elapsed.count(), 1);
  std::string text = fmt::format("{:3}% of {}, {}/s", done * 100 / total_, format_bytes(total_), format_bytes(rate));
  if (rate == 0 || done == total_) return text;
  const Bytes seconds = detail::divide_up(total_ - done, rate);
  return text + fmt::format(", {}:{:02} left", seconds / 60, seconds % 60);
}

void Progress::end_line() {
  if (std::exchange(line_open_, false)) log_ << '\n';
}

}  // namespace pi::programs::hub
