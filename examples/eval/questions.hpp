// Reads multiple-choice questions from JSON Lines, with the field names of the usual benchmarks.
#pragma once

#include <initializer_list>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "pi/runtime/choices.hpp"
#include "pi/text/text_file.hpp"

namespace pi::programs {

// One line's object.
class QuestionReader {
  using Json = nlohmann::json;

 public:
  QuestionReader(const std::string& line, std::string origin)
      : origin_(std::move(origin)), fields_(detail::parse_json(line, origin_)) {
    if (!fields_.is_object()) refuse("expected a JSON object on each line");
  }

  Question read() const {
    Question question{context(), choices()};
    question.answer = answer(question.choices);
    return question;
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const { throw Error("{}: {}", origin_, reason); }

  const Json* find(const char* name) const {
    const auto found = fields_.find(name);
    return found == fields_.end() || found->is_null() ? nullptr : &*found;
  }

  const Json& first_of(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (const Json* field = find(name)) return *field;
    }
    refuse(fmt::format("needs one of the fields {}", fmt::join(names, ", ")));
  }

  std::string text(const Json& value, const char* what) const {
    std::string words = value.is_string() ? value.get<std::string>() : value.is_number() ? value.dump() : "";
    if (words.find_first_not_of(" \t\n") == std::string::npos) refuse(fmt::format("{} is empty, or not text", what));
    return words;
  }

  // A question that comes with a context follows it.
  std::string context() const {
    const Json& first = first_of({"query", "context", "ctx", "goal", "question"});
    const Json* question = find("question");
    if (question == nullptr || &first != find("context")) return text(first, "the context");
    return text(first, "the context") + "\n" + text(*question, "the question");
  }

  // ARC's choices are {"text": [...], "label": [...]}.
  const Json* labelled(const char* part) const {
    const Json* choices = find("choices");
    return choices != nullptr && choices->contains(part) ? &choices->at(part) : nullptr;
  }

  std::vector<std::string> choices() const {
    const Json list = labelled("text") ? *labelled("text")
                      : find("sol1")   ? Json::array({*find("sol1"), first_of({"sol2"})})
                                       : first_of({"choices", "endings", "options", "sol1"});
    if (!list.is_array() || list.size() < 2) refuse("the choices must be a list of two or more");
    std::vector<std::string> choices;
    for (const Json& choice : list) choices.push_back(text(choice, "a choice"));
    return choices;
  }

  // An index from 0, a letter from A, or the choice itself. A string that could mean two choices is refused.
  int answer(const std::vector<std::string>& choices) const {
    const Json& given = first_of({"gold", "label", "answer", "answerKey"});
    const Json* labels = labelled("label");
    std::vector<int> meant;
    for (int index = 0; index < std::ssize(choices); ++index) {
      const bool has_label = labels != nullptr && labels->is_array() && labels->size() == choices.size();
      const bool named = has_label
                             ? given == (*labels)[index]
                             : given == std::to_string(index) || (index < 26 && given == std::string(1, 'A' + index));
      if (given == index || named || (!has_label && given == choices[index])) meant.push_back(index);
    }
    if (meant.size() == 1) return meant.front();
    refuse(fmt::format("the answer {} {}; give an index from 0 to {}, as a number", given.dump(),
                       meant.empty() ? "is none of the choices" : "could mean several choices", choices.size() - 1));
  }

  std::string origin_;
  Json fields_;
};

// By their line numbers. Blank lines are skipped.
inline std::map<int, Question> read_questions(const std::string& path) {
  std::istringstream lines(read_text_file(path));
  std::map<int, Question> questions;
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    const std::string origin = fmt::format("{}, line {}", path, number);
    if (line.starts_with('[')) throw Error("{}: expected a JSON object on each line, not an array", origin);
    questions[number] = QuestionReader(line, origin).read();
  }
  if (questions.empty()) throw Error("{}: holds no questions", path);
  return questions;
}

}  // namespace pi::programs
