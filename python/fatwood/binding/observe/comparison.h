// Judging one call's outputs, fatwood's and stock's, against those in float64.
//
// An error is the largest difference from float64, over a scale. That starts as the output's
// largest value. But where terms have cancelled, as in a mean near 0, rounding errors follow the
// terms. Probes measure those for any operator (Monte Carlo arithmetic): with each input moved by a
// random fraction of up to d, a sum moves by about d times the root sum of squares of its terms.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

namespace fatwood {

// The largest error that counts as rounding. Halves are rounded once, from float32. The limits of
// the others allow for long sums and for Winograd's algorithms.
inline double error_limit(at::ScalarType type) {
    switch (c10::toRealValueType(type)) {
    case at::kDouble: return 1e-10;
    case at::kFloat: return 3e-5;
    case at::kHalf: return 2e-3;
    case at::kBFloat16: return 1.6e-2;
    default: return at::isFloatingType(type) ? 0.5 : 0; // Floats of 8 bits, or integers.
    }
}

inline bool is_inexact(const at::Tensor &tensor) {
    return tensor.is_floating_point() || tensor.is_complex();
}

inline at::ScalarType widened(at::ScalarType type) {
    if (at::isComplexType(type))
        return at::kComplexDouble;
    return at::isFloatingType(type) ? at::kDouble : type;
}

class ComparedOutput {
  public:
    enum Side { fatwood, stock };

    // `theirs` is undefined if stock has not run.
    ComparedOutput(std::string name, const at::Tensor &ours, const at::Tensor &theirs,
                   const at::Tensor &exact, double limit)
        : name(std::move(name)), limit(is_inexact(ours) ? limit : 0),
          exact(exact), differences{INFINITY, theirs.defined() ? 0. : -1.} {
        if (ours.sizes() != exact.sizes())
            return;
        const bool has_stock = theirs.defined() && theirs.sizes() == exact.sizes();
        is_inexact(ours) ? measure_floats(ours, has_stock ? theirs : exact)
                         : measure_integers(ours, has_stock ? theirs : exact);
    }

    // Negative if that side has not run.
    double error(Side side) const {
        return differences[side] > 0 ? differences[side] / scale : differences[side];
    }

    // An error beyond the limit is no fault of fatwood's if stock's is of the same order.
    bool fails() const { return unexplained > std::max(limit * scale, slack * excuse); }

    // More than a few roundings, of which a half has just one.
    bool looks_large() const {
        const double usual = limit > error_limit(at::kFloat) ? limit / 2 : limit / 16;
        return limit > 0 && std::max(error(fatwood), error(stock)) > usual;
    }

    // How far a probe's output lies from the exact one.
    at::Tensor change_in(const at::Tensor &probe) const {
        if (probe.sizes() != exact.sizes())
            return exact.new_zeros({}, at::kDouble);
        return limit > 0 ? probe.sub(exact).abs().nan_to_num(0, 0) : probe.ne(exact);
    }

    // Takes a change, and the factor that makes a scale of it.
    void allow_for(const at::Tensor &change, double factor) {
        if (limit > 0)
            scale = std::max(scale, largest(change) * factor);
        else
            excuse = std::max(excuse, share(change));
    }

    std::string name;
    double limit; // 0 for integers, whose error is the share of them that differ.

  private:
    static constexpr double slack = 4;

    static double largest(const at::Tensor &values) { return values.max().item<double>(); }

    static double share(const at::Tensor &mask) {
        return mask.sum().item<double>() / static_cast<double>(mask.numel());
    }

    void measure_integers(const at::Tensor &ours, const at::Tensor &theirs) {
        const at::Tensor differs = ours.ne(exact);
        differences[fatwood] = share(differs);
        differences[stock] += share(theirs.ne(exact));
        unexplained = share(differs.logical_and(ours.ne(theirs)));
    }

    void measure_floats(const at::Tensor &ours, const at::Tensor &theirs) {
        const at::ScalarType type = ours.scalar_type();
        const at::Tensor rounded = exact.to(type), special = rounded.isfinite().logical_not();
        // Infinite where a NaN or an infinity differs.
        const auto distance = [&](const at::Tensor &values) {
            const at::Tensor got = values.to(type), same = got.eq(rounded).logical_or(
                                                        got.isnan().logical_and(rounded.isnan()));
            return values.to(widened(type))
                .sub(exact)
                .abs()
                .masked_fill_(special.logical_or(got.isfinite().logical_not()), INFINITY)
                .masked_fill_(special.logical_and(same), 0);
        };
        const at::Tensor our_distance = distance(ours), their_distance = distance(theirs),
                         lost = their_distance.isinf();
        differences[fatwood] = largest(our_distance);
        differences[stock] += largest(their_distance);
        unexplained = largest(our_distance.masked_fill(lost, 0));
        excuse = largest(their_distance.masked_fill(lost, 0));
        scale = std::max(largest(exact.abs().masked_fill(special, 0)), least_scale(type));
    }

    // Subnormal numbers have few bits, and some kernels take them for 0.
    static double least_scale(at::ScalarType type) {
        if (type == at::kHalf)
            return std::numeric_limits<at::Half>::min();
        return c10::toRealValueType(type) == at::kDouble ? 1e-290 : 1e-30;
    }

    at::Tensor exact;
    std::array<double, 2> differences;
    double unexplained = INFINITY; // fatwood's difference, where stock's result is of any use.
    double excuse = 0;             // Stock's there.
    double scale = 1;
};

class Comparison {
  public:
    // One probe is nearly always enough. But that of a single number may be small by chance.
    bool wants_probe() const {
        constexpr int most_probes = 6;
        return std::ranges::any_of(outputs, [&](const ComparedOutput &output) {
            return output.fails() ? probes < most_probes : probes == 0 && output.looks_large();
        });
    }

    // `index` is its place among the tensors that a probe gives.
    void add(size_t index, std::string name, const at::Tensor &ours, const at::Tensor &theirs,
             const at::Tensor &exact, double limit) {
        if (!ours.defined() || !exact.defined() || exact.numel() == 0)
            return;
        outputs.emplace_back(std::move(name), ours, theirs, exact, limit);
        places.push_back(index);
    }

    // Calls take(output, index) for each.
    template <class Take> void add_probe(Take take) {
        probes++;
        for (size_t i = 0; i < outputs.size(); i++)
            take(outputs[i], places[i]);
    }

    std::vector<ComparedOutput> outputs;
    int probes = 0;

  private:
    std::vector<size_t> places;
};

} // namespace fatwood
