#include <iostream>
#include <pi/powerinfer.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw pi::Error("usage: hello MODEL PROMPT");
  pi::Chat chat(pi::load<pi::Llama<pi::AnyQuant, pi::Cpu>>(argv[1]));
  chat.reply(argv[2], {.sampling = {.temperature = 0}}, [](std::string_view text) { std::cout << text << std::flush; });
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
