// Schemas, and the tensors among boxed values.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

namespace fatwood {

inline bool is_written(const c10::Argument &argument) {
    return argument.alias_info() && argument.alias_info()->isWrite();
}

// Batch norm's schemas do not own up to their running statistics.
inline bool may_write(const c10::FunctionSchema &schema, size_t index) {
    const c10::Argument &argument = schema.arguments()[index];
    return is_written(argument) ||
           (argument.name().starts_with("running_") && !schema.name().ends_with("backward"));
}

inline bool is_view(const c10::FunctionSchema &schema) {
    return !schema.returns().empty() && schema.returns()[0].alias_info() &&
           !is_written(schema.returns()[0]);
}

// Replaces each tensor in a value, alone or in lists. Those are not changed in place, since the
// caller may have them too.
template <class Change> void change_tensors(c10::IValue &value, Change change) {
    if (value.isTensor()) {
        value = change(value.toTensor());
    } else if (value.isTensorList() || value.isOptionalTensorList() ||
               (value.isList() &&
                value.toList().elementType()->kind() == c10::TypeKind::ListType)) {
        c10::impl::GenericList items(value.toList().elementType());
        // No tensor is copied first, since `change` may take the memory of one that has no other
        // owner.
        for (const c10::IValue &item : value.toListRef()) {
            c10::IValue changed = item.isTensor() ? change(item.toTensor()) : item;
            if (changed.isList())
                change_tensors(changed, change);
            items.push_back(std::move(changed));
        }
        value = items;
    }
}

template <class Visit> void each_tensor(const c10::IValue &value, Visit visit) {
    for (const c10::IValue &item : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
        if (item.isTensor() && item.toTensor().defined())
            visit(item.toTensor());
        else if (item.isList())
            each_tensor(item, visit);
    }
}

} // namespace fatwood
