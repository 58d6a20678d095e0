// The dtypes and sizes of a call's first tensors, for a report.
#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

#include "../values.h"

namespace fatwood {

class Shapes {
  public:
    Shapes() = default;

    explicit Shapes(c10::ArrayRef<c10::IValue> arguments) {
        for (const c10::IValue &value : arguments)
            each_tensor(value, [&](const at::Tensor &tensor) {
                // These may have no sizes, or would ask Python for them.
                if (tensor.is_nested() || tensor.key_set().has(c10::DispatchKey::Python) ||
                    tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides())
                    add(tensor.scalar_type(), {unknown});
                else if (!tensor.unsafeGetTensorImpl()->is_wrapped_number())
                    add(tensor.scalar_type(), tensor.sizes());
            });
    }

    void add(at::ScalarType type, at::IntArrayRef sizes) {
        if (count++ >= most_shown)
            return;
        numbers.insert(numbers.end(),
                       {static_cast<int64_t>(type), static_cast<int64_t>(sizes.size())});
        numbers.insert(numbers.end(), sizes.begin(), sizes.end());
    }

    // Such as "float32[8, 16], int64[8]".
    std::string text() const {
        std::string text;
        for (size_t i = 0; i < numbers.size(); i += 2 + numbers[i + 1]) {
            const at::IntArrayRef sizes = at::IntArrayRef(numbers).slice(i + 2, numbers[i + 1]);
            text += c10::str(i ? ", " : "",
                             c10::getDtypeNames(static_cast<at::ScalarType>(numbers[i])).first,
                             sizes.equals({unknown}) ? "[?]" : c10::str(sizes));
        }
        return count > most_shown ? text + ", ..." : text;
    }

    bool operator<(const Shapes &other) const { return numbers < other.numbers; }

  private:
    static constexpr int most_shown = 5;
    static constexpr int64_t unknown = -1;

    std::vector<int64_t> numbers; // A dtype, a rank and so many sizes, for each tensor.
    int count = 0;
};

} // namespace fatwood
