// A feed-forward layer whose hot neurons are on the device, and whose cold ones the CPU computes at the same time. All
// of a neuron's weights are on one side, so a layer needs one hand-off, and none if it has no cold neurons.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "pi/nn/ffn_weights.hpp"
#include "pi/nn/neuron_predictor.hpp"

namespace pi::inline PI_ISA {

template <Quants Q, Device D>
class HybridFFN {
  using Parts = detail::FfnParts<D>;

  // What the cold neurons did, kept only for an observer.
  struct ColdWork {
    Tensor<Cpu> values;
    std::int64_t computed = 0;
  };

 public:
  // An FFN whose cold neurons are under way.
  class Pending {
   public:
    // Computes the hot neurons, then waits for the cold ones, and adds the output of both to y.
    void add_to(Step<D>& step, const Tensor<D>& y) const {
      auto& queue = step.queue();
      Tensor<D> hot_values;
      step.enter(Stage::hot);
      if (parts_->hot.count() > 0) hot_values = queue.feed_forward(parts_->hot, x_, hot_selection_, y);
      if (parts_->mapped.gate) step.enter(Stage::link);
      const Tensor<D> fetched_values = detail::link_of(step).feed_forward(claim_, x_, y);
      if (ticket_) step.enter(Stage::cpu), queue.join(*ticket_, y, Write::add);
      if (!step.instruments().observer) return;
      if (fetched_values)
        *cold_work_ = {queue.download(fetched_values), count_chosen(step, cold_selection_, x_.rows(), claim_.count)};
      report(step, hot_values, y);
    }

   private:
    friend HybridFFN;

    void report(Step<D>& step, const Tensor<D>& hot_values, const Tensor<D>& y) const {
      auto& queue = step.queue();
      const int hot = parts_->hot.count(), cold = parts_->cold.count();
      const std::span order(parts_->order);
      Firing firing{parts_->name,
                    parts_->hot.activation,
                    queue.download(x_),
                    detail::host_tensor(x_.rows(), hot + cold),
                    queue.download(y),
                    order.first(hot),
                    cold > 0 ? cold_work_->computed : 0};
      if (hot > 0) {
        scatter(queue.download(hot_values), order.first(hot), firing.values);
        firing.computed += count_chosen(step, hot_selection_, x_.rows(), hot);
      }
      if (cold > 0) scatter(cold_work_->values, order.subspan(hot), firing.values);
      step.instruments().observer(firing);
    }

    static void scatter(const Tensor<Cpu>& from, std::span<const std::int32_t> columns, const Tensor<Cpu>& to) {
      for (int row = 0; row < from.rows(); ++row) {
        for (int i = 0; i < from.columns(); ++i) to.data(row)[columns[i]] = from.data(row)[i];
      }
    }

    const Parts* parts_ = nullptr;
    Tensor<D> x_;
    Selection<D> hot_selection_, cold_selection_;
    detail::ClaimOf<D> claim_;
    std::optional<typename D::Queue::Ticket> ticket_;
    std::shared_ptr<ColdWork> cold_work_;
  };

  explicit HybridFFN(const Loader<D>& in, const FfnOptions& options = {})
      : parts_(in.on_commit(detail::FfnWeights<Q, D>(in, options))) {}

  // Sets the cold neurons going. What is enqueued before Pending::add_to() overlaps them, and must leave x alone.
  [[nodiscard]] Pending start(Step<D>& step, const Tensor<D>& x, Prediction<D> prediction = {}) const {
    const int hot = parts_->hot.count(), cold = parts_->cold.count();
    if (!step.predicts()) prediction = masked(step, x);
    check_shape(prediction.scores, x.rows(), hot + cold);
    check_shape(prediction.cold_scores, x.rows(), cold);
    Pending pending;
    pending.parts_ = parts_.get();
    pending.x_ = x;
    if (cold > 0) start_cold(step, prediction, pending);
    pending.hot_selection_ = select(step, prediction, 0, hot);
    return pending;
  }

  // y += ffn(x)
  void add_to(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x, Prediction<D> prediction = {}) const {
    start(step, x, std::move(prediction)).add_to(step, y);
  }

 private:
  // A long prompt's are all fetched by the device. Otherwise it takes its share, unless an observer wants to see them
  // in one place, and the CPU has the rest.
  void start_cold(Step<D>& step, Prediction<D> prediction, Pending& pending) const {
    const Tensor<D>& x = pending.x_;
    const int cold = parts_->cold.count();
    auto&& link = detail::link_of(step);
    Neurons<D> mapped = parts_->mapped;
    if (!step.predicts()) mapped.floors = nullptr;
    const bool predicted = prediction.scores || prediction.cold_scores || prediction.score_on_host;
    const bool streams = link.streams(mapped, x.rows(), predicted ? 2 * parts_->cold_firing : 1);
    if (streams && prediction.score_on_host) prediction.cold_scores = scores_from_host(step, x, prediction);
    pending.cold_selection_ = prediction.cold_scores
                                  ? step.queue().select(prediction.cold_scores, prediction.threshold, nullptr, cold)
                                  : select(step, prediction, parts_->hot.count(), cold);
    if (step.instruments().observer) pending.cold_work_ = std::make_shared<ColdWork>();
    if (!streams && (pending.cold_work_ || prediction.score_on_host)) mapped = {};
    pending.claim_ = streams ? link.claim_all(mapped, pending.cold_selection_)
                             : link.claim(mapped, x.rows(), pending.cold_selection_);
    const int first = pending.claim_.count;
    if (first == cold) return;
    Neurons<Cpu> rest = detail::slice_neurons(parts_->cold, first, cold - first);
    if (!step.predicts()) rest.floors = nullptr;
    step.enter(Stage::cpu);
    pending.ticket_ =
        step.queue().start(x, pending.claim_.left, x.columns(), cold_job(rest, prediction, pending.cold_work_));
  }

  Tensor<D> scores_from_host(Step<D>& step, const Tensor<D>& x, const Prediction<D>& prediction) const {
    const Tensor<D> scores = step.queue().tensor(x.rows(), parts_->cold.count());
    const HostJob job = [this, score = prediction.score_on_host, threshold = prediction.threshold](
                            CpuQueue& host, const Tensor<Cpu>& input, const Selection<Cpu>& /*selection*/,
                            const Tensor<Cpu>& out) {
      const Tensor<Cpu> given = score(host, input);
      check_shape(given, out.rows(), out.columns());
      if (given) out.matrix() = given.matrix();
      if (!given) out.matrix().setConstant(threshold);
    };
    step.queue().join(step.queue().start(x, {}, scores.columns(), job), scores, Write::replace);
    return scores;
  }

  template <class Side>
  void check_shape(const Tensor<Side>& scores, int rows, int columns) const {
    if (!scores || (scores.rows() == rows && scores.columns() == columns)) return;
    throw Error("{} needs {} x {} scores, not {} x {}", parts_->name, rows, columns, scores.rows(), scores.columns());
  }

  static std::int64_t count_chosen(const Selection<Cpu>& selection, int rows, int neurons) {
    return selection ? selection.matrix().col(0).cast<std::int64_t>().sum() : std::int64_t{rows} * neurons;
  }

  static std::int64_t count_chosen(Step<D>& step, const Selection<D>& selection, int rows, int neurons) {
    return count_chosen(selection ? step.queue().download(selection) : Selection<Cpu>(), rows, neurons);
  }

  Prediction<D> masked(Step<D>& step, const Tensor<D>& x) const {
    const Masker& masker = step.instruments().masker;
    const Tensor<Cpu> scores = masker ? masker(parts_->name, step.queue().download(x)) : Tensor<Cpu>();
    if (!scores) return {};
    check_shape(scores, x.rows(), static_cast<int>(parts_->order.size()));
    return {step.queue().upload(scores)};
  }

  Selection<D> select(Step<D>& step, const Prediction<D>& prediction, int first, int count) const {
    if (!prediction.scores || count == 0) return {};
    const std::int32_t* order = parts_->device_order;
    const Tensor<D> scores = order != nullptr ? prediction.scores : prediction.scores.slice_columns(first, count);
    return step.queue().select(scores, prediction.threshold, order != nullptr ? order + first : nullptr, count);
  }

  HostJob cold_job(const Neurons<Cpu>& neurons, const Prediction<D>& prediction,
                   const std::shared_ptr<ColdWork>& kept) const {
    return [=, this, score = prediction.score_on_host, threshold = prediction.threshold](
               CpuQueue& host, const Tensor<Cpu>& x, Selection<Cpu> chosen, const Tensor<Cpu>& out) {
      if (score) {
        const Tensor<Cpu> scores = score(host, x);
        check_shape(scores, x.rows(), neurons.count());
        if (scores) chosen = host.select(scores, threshold, nullptr, neurons.count());
      }
      out.matrix().setZero();
      const Tensor<Cpu> values = host.feed_forward(neurons, x, chosen, out);
      if (kept) *kept = {values, count_chosen(chosen, x.rows(), neurons.count())};
    };
  }

  Committed<Parts> parts_;
};

}  // namespace pi::inline PI_ISA
