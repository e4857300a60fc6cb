// The multiple-choice knapsack problem: take one item from each menu, for the most value within a number of bytes.
//
// The linear relaxation gives a choice that is nearly the best, and a price per byte. A dynamic programme then lets
// the menus depart from that choice one at a time, the cheapest departures first, and drops each partial result that
// cannot beat the best so far (the expanding core of Pisinger, 1995). Its work does not grow with the budget, and bytes
// are never rounded.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "pi/core/units.hpp"

namespace pi::detail::inline PI_ISA {

class Knapsack {
 public:
  struct Item {
    Bytes bytes = 0;
    double value = 0;
    int label = 0;  // the caller's own
  };
  using Menu = std::vector<Item>;

  static constexpr std::int64_t until_proven = std::numeric_limits<std::int64_t>::max();

  // The label taken from each menu. The smallest items must fit together. After `effort` steps, the best so far is
  // taken without proof.
  static std::vector<int> solve(std::vector<Menu> menus, Bytes budget, std::int64_t effort = until_proven) {
    Knapsack problem(std::move(menus), budget);
    problem.relax();
    problem.search(effort);
    return problem.labels();
  }

 private:
  static constexpr double infinity = std::numeric_limits<double>::infinity();
  static constexpr int none = -1;

  // A menu's item in place of the relaxation's, after an earlier change.
  struct Change {
    int earlier = none, menu = none, item = none;
  };

  // The relaxation's choice, with some changes. It may be over the budget, for later changes to mend.
  struct State {
    Bytes spare = 0;
    double gain = 0;
    Change last;
  };

  // The most value per byte that a change can gain by growing, and the least that it must lose by shrinking.
  struct Slopes {
    double up = 0, down = infinity;
  };

  Knapsack(std::vector<Menu> menus, Bytes budget) : menus_(std::move(menus)), base_(menus_.size()), spare_(budget) {
    Bytes divisor = 0;
    for (Menu& menu : menus_) {
      std::ranges::stable_sort(menu, {}, &Item::bytes);
      std::size_t kept = 1;
      for (const Item& item : std::span(menu).subspan(1)) {
        if (item.value > menu[kept - 1].value) menu[item.bytes == menu[kept - 1].bytes ? kept - 1 : kept++] = item;
      }
      menu.resize(kept);
      for (const Item& item : menu) divisor = std::gcd(item.bytes - menu.front().bytes, divisor);
      spare_ -= menu.front().bytes;
      noise_ += 1e-13 * (std::abs(menu.front().value) + std::abs(menu.back().value));
    }
    if (divisor > 0) spare_ -= spare_ % divisor;  // no choice can use the rest, so the bounds need not hope for it
  }

  static double slope(const Item& from, const Item& to) {
    return (to.value - from.value) / static_cast<double>(to.bytes - from.bytes);
  }

  // The corners of the menu's upper hull. Items on a straight line, give or take rounding, are not corners.
  static std::vector<int> hull_of(const Menu& menu) {
    std::vector<int> hull;
    for (int item = 0; item < std::ssize(menu); hull.push_back(item++)) {
      while (hull.size() > 1 &&
             slope(menu[hull.end()[-2]], menu[hull.back()]) <= (1 + 1e-10) * slope(menu[hull.back()], menu[item])) {
        hull.pop_back();
      }
    }
    return hull;
  }

  // Climbs the hulls, the steepest edge first, until one does not fit.
  void relax() {
    struct Edge {
      double slope;
      int menu, to;
    };
    std::vector<Edge> edges;
    for (int menu = 0; menu < std::ssize(menus_); ++menu) {
      const std::vector<int> hull = hull_of(menus_[menu]);
      for (std::size_t at = 1; at < hull.size(); ++at) {
        edges.push_back({slope(menus_[menu][hull[at - 1]], menus_[menu][hull[at]]), menu, hull[at]});
      }
    }
    std::ranges::stable_sort(edges, std::ranges::greater{}, &Edge::slope);
    for (const Edge& edge : edges) {
      const Bytes more = step(edge.menu, edge.to).bytes;
      if (more > spare_) {
        price_ = edge.slope;
        return;
      }
      spare_ -= more;
      base_[edge.menu] = edge.to;
    }
  }

  // What an item adds to the relaxation's.
  Item step(int menu, int item) const {
    const Item &from = menus_[menu][base_[menu]], &to = menus_[menu][item];
    return {to.bytes - from.bytes, to.value - from.value};
  }

  Slopes slopes_of(int menu) const {
    Slopes slopes;
    for (int item = 0; item < std::ssize(menus_[menu]); ++item) {
      if (item > base_[menu]) slopes.up = std::max(slopes.up, slope({}, step(menu, item)));
      if (item < base_[menu]) slopes.down = std::min(slopes.down, slope({}, step(menu, item)));
    }
    return slopes;
  }

  bool promising(Bytes spare, double gain, const Slopes& rest) const {
    return gain + static_cast<double>(spare) * (spare >= 0 ? rest.up : rest.down) > best_.gain + noise_;
  }

  void consider(const State& state) {
    if (state.spare >= 0 && state.gain > best_.gain + noise_) best_ = state;
  }

  void search(std::int64_t effort) {
    const int count = static_cast<int>(menus_.size());
    std::vector<std::pair<int, Slopes>> turns;
    for (int menu = 0; menu < count; ++menu) {
      turns.emplace_back(menu, slopes_of(menu));
      for (int item = base_[menu]; item < std::ssize(menus_[menu]); ++item) {  // a first result to beat
        consider({spare_ - step(menu, item).bytes, step(menu, item).value, {none, menu, item}});
      }
    }
    std::ranges::stable_sort(
        turns, {}, [&](const auto& turn) { return std::min(price_ - turn.second.up, turn.second.down - price_); });
    std::vector<Slopes> rest(count + 1);  // of the menus from each turn on
    for (int turn = count - 1; turn >= 0; --turn) {
      const Slopes& own = turns[turn].second;
      rest[turn] = {std::max(own.up, rest[turn + 1].up), std::min(own.down, rest[turn + 1].down)};
    }

    std::vector<State> states{{spare_}};
    for (int turn = 0; turn < count && !states.empty() && effort > 0; ++turn) {
      states = extend(states, turns[turn].first, rest[turn + 1], effort);
    }
  }

  // Tries the menu's items on every state. States are kept from the most spare bytes and the least gain to the reverse.
  std::vector<State> extend(const std::vector<State>& states, int menu, const Slopes& rest, std::int64_t& effort) {
    const int history = static_cast<int>(changes_.size());
    for (const State& state : states) changes_.push_back(state.last);
    std::vector<State> kept, changed, merged;
    for (int item = 0; item < std::ssize(menus_[menu]) && effort > 0; ++item) {
      const Item more = step(menu, item);
      if (!promising(spare_ - more.bytes, more.value, {price_, price_})) continue;
      changed.clear();
      for (int index = 0; index < std::ssize(states); ++index) {
        const State state{
            states[index].spare - more.bytes, states[index].gain + more.value, {history + index, menu, item}};
        consider(state);
        if (promising(state.spare, state.gain, rest)) changed.push_back(state);
      }
      effort -= std::ssize(states);
      if (changed.empty()) continue;
      merged.resize(kept.size() + changed.size());
      effort -= std::ssize(merged);
      std::ranges::merge(kept, changed, merged.begin(), std::ranges::greater{}, &State::spare, &State::spare);
      kept.clear();
      for (const State& state : merged) {
        if (!kept.empty() && state.gain <= kept.back().gain) continue;
        if (!kept.empty() && state.spare == kept.back().spare) kept.pop_back();
        kept.push_back(state);
      }
    }
    return kept;
  }

  std::vector<int> labels() const {
    std::vector<int> taken = base_;
    for (Change change = best_.last; change.menu != none; change = changes_[change.earlier]) {
      taken[change.menu] = change.item;
      if (change.earlier == none) break;
    }
    for (std::size_t menu = 0; menu < taken.size(); ++menu) taken[menu] = menus_[menu][taken[menu]].label;
    return taken;
  }

  std::vector<Menu> menus_;  // each with both bytes and value rising
  std::vector<int> base_;    // the relaxation's choice ...
  Bytes spare_;              // ... the bytes that it leaves ...
  double price_ = 0;         // ... and what one more would be worth
  double noise_ = 0;         // a gain that may be only rounding
  std::vector<Change> changes_;
  State best_;
};

}  // namespace pi::detail::inline PI_ISA
