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

  // What the CPU did, kept only for an observer.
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
      if (parts_->hot.count() > 0) hot_values = queue.feed_forward(parts_->hot, x_, hot_selection_, y);
      if (ticket_) queue.join(*ticket_, y, Write::add);
      if (step.instruments().observer) report(step, hot_values, y);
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
        firing.computed +=
            count_chosen(hot_selection_ ? queue.download(hot_selection_) : Selection<Cpu>(), x_.rows(), hot);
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
    Selection<D> hot_selection_;
    std::optional<typename D::Queue::Ticket> ticket_;
    std::shared_ptr<ColdWork> cold_work_;
  };

  explicit HybridFFN(const Loader<D>& in, const FfnOptions& options = {})
      : parts_(in.on_commit(detail::FfnWeights<Q, D>(in, options))) {}

  // Hands the cold neurons to the CPU. What is enqueued before Pending::add_to() overlaps them, and must leave x alone.
  [[nodiscard]] Pending start(Step<D>& step, const Tensor<D>& x, Prediction<D> prediction = {}) const {
    const int hot = parts_->hot.count(), cold = parts_->cold.count();
    if (!step.predicts()) prediction = masked(step, x);
    check_shape(prediction.scores, x.rows(), hot + cold);
    check_shape(prediction.cold_scores, x.rows(), cold);
    Pending pending;
    pending.parts_ = parts_.get();
    pending.x_ = x;
    if (cold > 0) {
      if (step.instruments().observer) pending.cold_work_ = std::make_shared<ColdWork>();
      const Selection<D> chosen = prediction.cold_scores
                                      ? step.queue().select(prediction.cold_scores, prediction.threshold, nullptr, cold)
                                      : select(step, prediction, hot, cold);
      pending.ticket_ = step.queue().start(x, chosen, x.columns(), cold_job(step, prediction, pending.cold_work_));
    }
    pending.hot_selection_ = select(step, prediction, 0, hot);
    return pending;
  }

  // y += ffn(x)
  void add_to(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x, Prediction<D> prediction = {}) const {
    start(step, x, std::move(prediction)).add_to(step, y);
  }

 private:
  template <class Side>
  void check_shape(const Tensor<Side>& scores, int rows, int columns) const {
    if (!scores || (scores.rows() == rows && scores.columns() == columns)) return;
    throw Error("{} needs {} x {} scores, not {} x {}", parts_->name, rows, columns, scores.rows(), scores.columns());
  }

  static std::int64_t count_chosen(const Selection<Cpu>& selection, int rows, int neurons) {
    return selection ? selection.matrix().col(0).cast<std::int64_t>().sum() : std::int64_t{rows} * neurons;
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

  HostJob cold_job(Step<D>& step, const Prediction<D>& prediction, const std::shared_ptr<ColdWork>& kept) const {
    Neurons<Cpu> neurons = parts_->cold;
    if (!step.predicts()) neurons.floors = nullptr;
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
