// NonMaxSuppression, for all images and classes at once. A group is one class of one image.
//
// The first program only counts the scores that pass the threshold. The second lists those
// candidates, by group and then from the best down. The list is then decided in rounds. A round
// drops the candidates that overlap a box kept in the round before, takes the best of the rest from
// every group, and compares those with each other. Between programs, the host reads only sizes.
#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/data_dependent.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

/// Scores are counted in runs of this length, so that only runs with a candidate are read again.
constexpr int64_t kRun = 128;

/// Sizes are multiples of this, so that few counts need a binding of their own.
constexpr int64_t kGranule = 64;

/// A round compares about this many pairs of undecided boxes, and takes from each group a number of
/// boxes within these bounds.
constexpr double kPairsARound = 1 << 19;
constexpr double kNarrowest = 64;
constexpr double kWidest = 1024;

/// A round settles chains of this many kept boxes, each kept because the one before it removed its
/// suppressor. Longer chains go on in the next round.
constexpr int kSweeps = 5;

Value total_of(const Value& x) { return reshape(sum(x, axis_range(0, x.rank())), {}); }
Value largest_of(const Value& x) { return reshape(reduce(ScalarOp::Max, x, {0}), {}); }
Value ones_where(const Value& flags) {
  return where(flags, ir::scalar(DType::Float32, 1), zero(DType::Float32));
}

/// Whether each row of a matrix of zeros and ones is all zeros. Sums of floats are the fastest way.
Value is_clear(const Value& ones) { return less(squeeze(sum(ones, {1}), 1), 1); }

Value rounded_up(const Value& count) { return (count + (kGranule - 1)) / kGranule * kGranule; }

/// Undoes `compacted`, for the places whose flags are true. The others get any element.
Value spread(const Value& x, const Value& before) {
  const Value places = slice(before, 0, 0, before.size(0) - 1);
  return gather(x, 0, minimum(places, ir::scalar(x.size(0) - 1)));
}

/// [starts, width]: the elements of a vector from each of `starts` on.
Value windows(const Value& x, const Value& starts, const Dim& width) {
  const Shape shape = {starts.size(0), width};
  const Dim start = Dim::gathered(0, max(x.size(0) - width, 0) + 1);
  return reindex(x, shape, {start + axes_of(shape)[1]}, {unsqueeze(starts, 1)});
}

/// For each row, a range of places in a list, read as a window that lies within the list.
struct Ranges {
  Ranges(const Value& begin, const Value& end, const Dim& list_size, const Dim& width)
      : starts(minimum(begin, ir::scalar(list_size - width))), width(width) {
    const Value column = cast(arange(width), DType::Float32);
    const auto relative = [&](const Value& place) {
      return unsqueeze(cast(place - starts, DType::Float32), 1);
    };
    inside = less(relative(begin) - 1, column) & less(column, relative(end));
  }

  Value of(const Value& list) const { return windows(list, starts, width); }

  Value starts;
  Dim width;
  Value inside;  ///< Whether each place of the window is in the range.
};

struct Boxes {
  Value top;
  Value left;
  Value bottom;
  Value right;

  template <class Function>
  Boxes each(Function function) const {
    return {function(top), function(left), function(bottom), function(right)};
  }

  Value area() const { return (bottom - top) * (right - left); }
};

/// 1 where a row's box overlaps one of the `others` in its range by more than the threshold, else
/// 0.
Value overlaps(const Boxes& rows, const Boxes& others, const Ranges& ranges,
               const Value& threshold) {
  const Boxes a = rows.each([](const Value& edge) { return unsqueeze(edge, 1); });
  const Boxes b = others.each([&](const Value& edge) { return ranges.of(edge); });
  const Value shared = maximum(minimum(a.bottom, b.bottom) - maximum(a.top, b.top), 0) *
                       maximum(minimum(a.right, b.right) - maximum(a.left, b.left), 0);
  const Value both = unsqueeze(rows.area(), 1) + ranges.of(others.area());
  return ones_where(ranges.inside & less(threshold, shared / (both - shared)));
}

/// What the host must know to run a round. It is the first value that each program settles.
struct Sizes {
  Dim pending;      ///< Room for the undecided candidates. 0 if there is none.
  Dim rows;         ///< Room for those that the round takes.
  Dim width;        ///< The most that it takes from one group.
  Dim fresh_width;  ///< Room for the boxes that one group kept in the round before.
  Dim kept;         ///< The boxes kept so far.
};

/// The list of candidates, and what is known of them. One with no flag set has been dropped.
struct List {
  Value places;   ///< In the flattened scores.
  Value bounds;   ///< Where each group starts, and where the last ends.
  Value pending;  ///< Whether it is undecided.
  Value kept;
  Value fresh;  ///< Whether it was kept in the latest round.
};

class Suppression {
 public:
  explicit Suppression(const Context& node)
      : node_(node), boxes_(input_of_rank(node, 0, 3)), scores_(input_of_rank(node, 1, 3)) {
    require(boxes_.shape() == Shape{scores_.size(0), scores_.size(2), 4},
            "its boxes must be [images, boxes, 4] and its scores [images, classes, boxes]");
  }

  Value build() const {
    const Value nothing = ir::full({0, 3}, DType::Int64, 0);
    if (!node_.has_input(2) || count_of(scores_.shape()) == 0) return nothing;
    const Values settled = node_.settled();
    if (settled.empty()) node_.wait_for(count_candidates());

    const Shape read = node_.dims_of(settled[0]);
    const Sizes sizes = {size_or_zero(read[0]), max(read[1], 1), max(read[2], 1), read[3], read[4]};
    if (settled.size() == 2) {
      if (sizes.pending.is(0)) return nothing;
      node_.wait_for(round(listed(settled[1], sizes.pending), sizes));
    }
    const auto flags = [&](size_t index) {
      return broadcast_to(settled[index], settled[1].shape());
    };
    List list = {settled[1], broadcast_to(settled[2], {groups() + 1}), flags(3), flags(4),
                 flags(5)};
    if (!sizes.pending.is(0)) {
      list.pending = survivors(list, sizes);
      node_.wait_for(round(list, sizes));
    }

    const Dim count = size_or_zero(sizes.kept);
    if (count.is(0)) return nothing;
    const Value places = compacted(list.places, list.kept, counts_before(list.kept), count);
    return stack(unflattened(places, scores_.shape()), 1);
  }

 private:
  Dim groups() const { return scores_.size(0) * scores_.size(1); }
  Dim length() const { return scores_.size(2); }
  Dim runs() const { return ceil_div(length(), kRun); }
  Value limit() const { return reshape(node_.input(2), {}); }

  Value passes(const Value& scores) const {
    if (!node_.has_input(4)) return ir::full(scores.shape(), DType::Bool, 1);
    return less(reshape(node_.input(4), {}), scores);
  }

  /// The first sizes, and the number of candidates in each run: [groups, runs].
  Values count_candidates() const {
    const Value passing =
        over_runs(reshape(scores_, {groups(), length()}), kRun, [&](const Value& scores) {
          return cast(squeeze(sum(ones_where(passes(scores)), {2}), 2), DType::Int64);
        });
    const Value counts = select(less(0, limit()), passing, 0);
    const Value none = zero(DType::Int64);
    return {sizes_for(squeeze(sum(counts, {1}), 1), none, none), counts};
  }

  /// The next round's Sizes, given how many are undecided in each group.
  static Value sizes_for(const Value& waiting, const Value& most_fresh, const Value& kept) {
    const auto real = [](const Value& count) { return cast(maximum(count, 1), DType::Float32); };
    const Value pending = total_of(waiting);
    const Value busy_groups = total_of(minimum(waiting, 1));
    const Value affordable =
        maximum(sqrt(kPairsARound / real(busy_groups)), kPairsARound / real(pending));
    const Value width = rounded_up(
        minimum(cast(clamp(affordable, kNarrowest, kWidest), DType::Int64), largest_of(waiting)));
    const Value rows = total_of(minimum(waiting, width));
    return stack({rounded_up(pending), rounded_up(rows), width, rounded_up(most_fresh), kept}, 0);
  }

  /// The candidates in order, followed by enough dropped ones to make `size`.
  List listed(const Value& settled_counts, const Dim& size) const {
    const Value counts = reshape(settled_counts, {groups() * runs()});
    const Value is_busy = less(0, counts);
    const Value busy_before = counts_before(is_busy);
    const Dim most_busy = min(size, counts.size(0));
    const Value busy =
        unsqueeze(compacted(arange(counts.size(0)), is_busy, busy_before, most_busy), 1);
    const Value is_listed = less(arange(most_busy, 1), take(busy_before, 0, counts.size(0)));

    const Value group = busy / ir::scalar(runs());
    const Value box = (busy - group * ir::scalar(runs())) * kRun + arange(min(kRun, length()));
    const Value read = group * ir::scalar(length()) + minimum(box, ir::scalar(length() - 1));
    const Value is_candidate = flattened(is_listed & less(box, ir::scalar(length())) &
                                         passes(gather(flattened(scores_), 0, read)));
    const Value before = counts_before(is_candidate);
    const Value places = compacted(flattened(read), is_candidate, before, size);
    const Value exists = less(arange(size), take(before, 0, is_candidate.size(0)));

    const Value scores = cast(gather(flattened(scores_), 0, places), DType::Float32);
    const Value keys = shift_left(group_of(places), 32) - cast(order_keys(scores), DType::Int64);
    const Value last = ir::scalar(identity_of(ScalarOp::Min, DType::Int64));
    const Value in_groups = squeeze(sum(reshape(counts, {groups(), runs()}), {1}), 1);
    const Value none = ir::full({size}, DType::Bool, 0);
    return {gather(places, 0, arg_sort(where(exists, keys, last), 0, false)),
            counts_before(in_groups), exists, none, none};
  }

  Value group_of(const Value& places) const { return places / ir::scalar(length()); }

  Boxes boxes_at(const Value& places) const {
    const Value image = places / ir::scalar(scores_.size(1) * length());
    const Value box = binary(ScalarOp::Remainder, places, ir::scalar(length()));
    const auto field = [&](int64_t column) {
      return widened(read_at(boxes_, places.shape(), {image, box, Dim(column)}));
    };
    const auto [y, x, second_y, second_x] = Boxes{field(0), field(1), field(2), field(3)};
    if (node_.flag("center_point_box")) {
      return {y - second_y / 2, x - second_x / 2, y + second_y / 2, x + second_x / 2};
    }
    return {minimum(y, second_y), minimum(x, second_x), maximum(y, second_y), maximum(x, second_x)};
  }

  /// For each candidate, how many before it in its group have a flag, given their `counts_before`.
  Value ranks(const List& list, const Value& before) const {
    const Value start = gather(list.bounds, 0, group_of(list.places));
    return slice(before, 0, 0, list.places.size(0)) - gather(before, 0, start);
  }

  /// How many in each group have a flag.
  Value group_counts(const List& list, const Value& before) const {
    const Value at_bounds = gather(before, 0, list.bounds);
    return slice(at_bounds, 0, 1, groups()) - slice(at_bounds, 0, 0, groups());
  }

  Value threshold() const {
    return widened(node_.has_input(3) ? reshape(node_.input(3), {}) : zero(boxes_.dtype()));
  }

  /// The undecided candidates that no box kept in the round before overlaps.
  Value survivors(const List& list, const Sizes& sizes) const {
    const Value pending_before = counts_before(list.pending);
    const Value places = compacted(list.places, list.pending, pending_before, sizes.pending);
    const Value fresh_before = counts_before(list.fresh);
    const auto bound = [&](const Value& group) {
      return gather(fresh_before, 0, gather(list.bounds, 0, group));
    };
    const Dim& size = list.places.size(0);
    const Dim width = min(max(sizes.fresh_width, 1), size);
    const Dim room = min(groups() * width, size);
    const Boxes fresh = boxes_at(compacted(list.places, list.fresh, fresh_before, room));
    const Ranges in_group(bound(group_of(places)), bound(group_of(places) + 1), room, width);
    const Value survives = is_clear(overlaps(boxes_at(places), fresh, in_group, threshold()));
    return list.pending & spread(survives, pending_before);
  }

  /// The next Sizes, and the list after one more round.
  Values round(const List& list, const Sizes& sizes) const {
    const Value pending_ranks = ranks(list, counts_before(list.pending));
    const Value is_taken = list.pending & less(pending_ranks, ir::scalar(sizes.width));
    const Value before = counts_before(is_taken);
    const Dim& size = list.places.size(0);
    const Value taken = compacted(arange(size), is_taken, before, sizes.rows);
    const Value row = arange(sizes.rows);
    const Value exists = less(row, take(before, 0, size));

    // A box is surely kept if no better one that may be kept overlaps it, and may be kept if no
    // better one that is surely kept does. Each sweep leaves fewer boxes between the two.
    const Value first_row = row - select(exists, gather(pending_ranks, 0, taken), 0);
    const Ranges better(first_row, row, sizes.rows, min(sizes.width, sizes.rows));
    const Boxes boxes = boxes_at(gather(list.places, 0, taken));
    const Value clashes = overlaps(boxes, boxes, better, threshold());
    Value surely = is_clear(clashes);
    Value maybe = is_clear(clashes * better.of(ones_where(surely)));
    for (int sweep = 1; sweep < kSweeps; ++sweep) {
      surely = is_clear(clashes * better.of(ones_where(maybe)));
      maybe = is_clear(clashes * better.of(ones_where(surely)));
    }

    const Value chosen = list.kept | (is_taken & spread(surely, before));
    const Value chosen_before = counts_before(chosen);
    const Value has_room = less(ranks(list, chosen_before), limit());
    const Value pending = list.pending & ~chosen & has_room & (~is_taken | spread(maybe, before));
    const Value kept = chosen & has_room;
    const Value fresh = kept & ~list.kept;
    const Value next = sizes_for(group_counts(list, counts_before(pending)),
                                 largest_of(group_counts(list, counts_before(fresh))),
                                 total_of(minimum(group_counts(list, chosen_before), limit())));
    return {next, list.places, list.bounds, pending, kept, fresh};
  }

  const Context& node_;
  Value boxes_;
  Value scores_;
};

Results non_max_suppression(const Context& node) { return Suppression(node).build(); }

constexpr Operator kOperators[] = {
    {"NonMaxSuppression", 10, non_max_suppression, "center_point_box", "", kWaits},
};

}  // namespace

Family suppression_operators() { return kOperators; }

}  // namespace hotloop::onnx
