// Just enough SVG for the report's figures. Each carries its own styles, so it can be cut out and used alone.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace pi::programs::svg {

inline constexpr std::string_view ink = "#1c2330", muted = "#667085", faint = "#e6e9ef", accent = "#d1452c";

// For HTML too.
inline std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    out += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c >= 0 && c < ' ' ? ' ' : c);
  }
  return out;
}

struct Point {
  double x = 0, y = 0;
};

struct Box {
  double left = 0, top = 0, width = 0, height = 0;

  double right() const { return left + width; }
  double bottom() const { return top + height; }
};

struct TextStyle {
  std::string_view anchor = "start", colour = muted;
  int size = 12, weight = 400;
};

class Figure {
 public:
  Figure(int width, int height, std::string_view description)
      : markup_(fmt::format(R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0} {1}" role="img" )"
                            R"(aria-label="{2}" font-family="system-ui,Helvetica,Arial,sans-serif">)"
                            R"(<rect width="{0}" height="{1}" rx="8" fill="#fff"/>)",
                            width, height, escaped(description))) {}

  void text(Point at, std::string_view words, const TextStyle& style = {}) {
    markup_ += fmt::format(
        R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}" font-size="{}" font-weight="{}">{}</text>)", at.x,
        at.y, style.anchor, style.colour, style.size, style.weight, escaped(words));
  }

  void title(Point at, std::string_view words) { text(at, words, {.colour = ink, .size = 15, .weight = 600}); }

  void line(const std::vector<Point>& points, std::string_view colour, double width = 1, bool dashed = false) {
    markup_ += fmt::format(R"(<polyline fill="none" stroke="{}" stroke-width="{}" stroke-linejoin="round"{} points=")",
                           colour, width, dashed ? R"( stroke-dasharray="4 4")" : "");
    for (const auto& [x, y] : points) markup_ += fmt::format("{:.1f},{:.1f} ", x, y);
    markup_ += "\"/>";
  }

  void fill(const std::vector<Box>& boxes, std::string_view colour) {
    markup_ += fmt::format(R"(<path shape-rendering="crispEdges" fill="{}" d=")", colour);
    for (const auto& [left, top, width, height] : boxes) {
      markup_ += fmt::format("M{0:.1f} {1:.2f}h{2:.1f}v{3:.2f}h-{2:.1f}z", left, top, width, height);
    }
    markup_ += "\"/>";
  }

  void dot(Point at, std::string_view colour) {
    markup_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="5" fill="{}" stroke="#fff" stroke-width="2"/>)", at.x,
                           at.y, colour);
  }

  std::string str() const { return markup_ + "</svg>\n"; }

 private:
  std::string markup_;
};

// From zero.
struct Axis {
  double most = 1;
  std::function<std::string(double)> label;

  // At most six steps, of 1, 2 or 5 times a power of ten.
  std::vector<double> ticks() const {
    const double decade = std::pow(10, std::floor(std::log10(most / 6))), steps = most / decade;
    const double step = decade * (steps <= 6 ? 1 : steps <= 12 ? 2 : steps <= 30 ? 5 : 10);
    std::vector<double> values;
    for (int index = 0; index * step <= most * 1.0001; ++index) values.push_back(index * step);
    return values;
  }
};

// Maps data into a box of a figure.
struct Plot {
  Box box;
  Axis x, y;

  Point at(Point data) const {
    return {box.left + box.width * data.x / x.most, box.bottom() - box.height * data.y / y.most};
  }

  std::vector<Point> at(std::vector<Point> data) const {
    for (Point& point : data) point = at(point);
    return data;
  }

  void draw_x_axis(Figure& figure, std::string_view caption) const {
    for (const double tick : x.ticks())
      figure.text({at(Point{tick, 0}).x, box.bottom() + 18}, x.label(tick), {"middle"});
    figure.text({box.left + box.width / 2, box.bottom() + 38}, caption, {"middle"});
  }

  void draw_y_axis(Figure& figure) const {
    for (const double tick : y.ticks()) {
      const double level = at(Point{0, tick}).y;
      figure.line({{box.left, level}, {box.right(), level}}, faint);
      figure.text({box.left - 8, level + 4}, y.label(tick), {"end"});
    }
  }
};

}  // namespace pi::programs::svg
